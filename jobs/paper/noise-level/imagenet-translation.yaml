# For `tss tune`: a model for each noise level (docs/paper-jobs.md).
model: ../../../runs/paper/models/imagenet-translation-holdout.safetensors
data: {source: imagenet, every: 100}
threat: {translation: 100}
noise: {translation: 30}
tune:
  noise: {translation: [20, 30, 40]}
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
out: ../../../runs/paper/noise-level/imagenet-translation
