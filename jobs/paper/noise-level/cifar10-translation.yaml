# For `tss tune`: a model for each noise level (docs/paper-jobs.md).
model: ../../../runs/paper/models/cifar10-translation-holdout.safetensors
data: {source: cifar10, every: 20}
threat: {translation: 20}
noise: {translation: 15}
tune:
  noise: {translation: [10, 15, 20]}
  train: true
  images: 500
  early_stopping: false
train:
  architecture: cifar_resnet110
  augment: noise
  flip: true
  crop_padding: 4
  consistency: 10
  epochs: 150
  batch_size: 256
  optimizer: sgd
  learning_rate: 0.01
  schedule: step
  step_epochs: 50
  holdout: 500
out: ../../../runs/paper/noise-level/cifar10-translation
