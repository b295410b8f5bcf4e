# For `tss tune`: a model for each noise level (docs/paper-jobs.md).
model: ../../../runs/paper/models/cifar10-rotation-holdout.safetensors
data: {source: cifar10, every: 20}
threat: {rotation: 30}
noise: {pixel: 0.05}
tune:
  noise: {pixel: [0.05, 0.09, 0.12]}
  train: true
  images: 500
  early_stopping: false
train:
  architecture: cifar_resnet110
  threat: {rotation: 35}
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
out: ../../../runs/paper/noise-level/cifar10-rotation
