# The undefended model under this row's attacks (docs/paper-jobs.md).
model: torchvision:resnet50.IMAGENET1K_V1
data: {source: imagenet, every: 100}
threat: {blur: 36}
noise: {blur: 10}
attack:
  models: [plain]
out: ../../../runs/paper/undefended/imagenet-blur
