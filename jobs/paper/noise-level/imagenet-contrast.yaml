# For `tss tune`: a model for each noise level (docs/paper-jobs.md).
model: ../../../runs/paper/models/imagenet-contrast-holdout.safetensors
data: {source: imagenet, every: 100}
threat: {contrast: 0.4}
noise: {contrast: 0.4}
tune:
  noise: {contrast: [0.3, 0.4, 0.5]}
  train: true
  images: 500
  early_stopping: false
train:
  model: torchvision:resnet50.IMAGENET1K_V1
  augment: noise
  flip: true
  consistency: 10
  epochs: 2
  batch_size: 128
  optimizer: sgd
  learning_rate: 0.001
  schedule: constant
  holdout: 500
out: ../../../runs/paper/noise-level/imagenet-contrast
