# The undefended model under this row's attacks (docs/paper-jobs.md).
model: torchvision:resnet50.IMAGENET1K_V1
data: {source: imagenet, every: 100}
threat: {scaling: 0.3, brightness: 0.3}
noise: {pixel: 0.5, brightness: 0.3}
attack:
  models: [plain]
out: ../../../runs/paper/undefended/imagenet-scaling-brightness
