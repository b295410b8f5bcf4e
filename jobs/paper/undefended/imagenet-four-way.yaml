# The undefended model under this row's attacks (docs/paper-jobs.md).
model: torchvision:resnet50.IMAGENET1K_V1
data: {source: imagenet, every: 100}
threat: {blur: 10, translation: 10, contrast: 0.2, brightness: 0.2}
noise: {blur: 5, translation: 20, contrast: 0.4, brightness: 0.4}
attack:
  models: [plain]
out: ../../../runs/paper/undefended/imagenet-four-way
