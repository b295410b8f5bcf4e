# The undefended model under this row's attacks (docs/paper-jobs.md).
model: torchvision:resnet50.IMAGENET1K_V1
data: {source: imagenet, every: 100}
threat: {contrast: 0.4, brightness: 0.4}
noise: {contrast: 0.4, brightness: 0.4}
attack:
  models: [plain]
out: ../../../runs/paper/undefended/imagenet-contrast-brightness
