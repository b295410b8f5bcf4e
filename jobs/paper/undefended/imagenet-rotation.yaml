# The undefended model under this row's attacks (docs/paper-jobs.md).
model: torchvision:resnet50.IMAGENET1K_V1
data: {source: imagenet, every: 100}
threat: {rotation: 30}
noise: {pixel: 0.5}
attack:
  models: [plain]
out: ../../../runs/paper/undefended/imagenet-rotation
