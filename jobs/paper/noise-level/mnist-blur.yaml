# For `tss tune`: a model for each noise level (docs/paper-jobs.md).
model: ../../../runs/paper/models/mnist-blur-holdout.safetensors
data: {source: mnist, every: 20}
threat: {blur: 36}
noise: {blur: 10}
tune:
  noise: {blur: [5, 10, 20]}
  train: true
  images: 500
  early_stopping: false
train:
  architecture: mnist_43
  augment: noise
  consistency: 10
  epochs: 100
  batch_size: 400
  optimizer: sgd
  learning_rate: 0.01
  schedule: step
  step_epochs: 50
  holdout: 500
out: ../../../runs/paper/noise-level/mnist-blur
