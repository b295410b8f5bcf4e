# A row of the paper's main table (docs/paper-jobs.md).
model: ../../../runs/paper/models/imagenet-four-way.safetensors
data: {source: imagenet, every: 100}
threat: {blur: 10, translation: 10, contrast: 0.2, brightness: 0.2}
noise: {blur: 5, translation: 20, contrast: 0.4, brightness: 0.4}
train:
  model: torchvision:resnet50.IMAGENET1K_V1
  augment: noise
  noise: {blur: 5, translation: 20, contrast: 0.4, brightness: 0.4, pixel: 0.01}
  flip: true
  consistency: 10
  epochs: 2
  batch_size: 128
  optimizer: sgd
  learning_rate: 0.001
  schedule: constant
out: ../../../runs/paper/main/imagenet-four-way
