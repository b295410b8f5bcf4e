# For `tss tune`: a model for each noise level (docs/paper-jobs.md).
model: ../../../runs/paper/models/mnist-brightness-holdout.safetensors
data: {source: mnist, every: 20}
threat: {brightness: 0.5}
noise: {brightness: 0.6}
tune:
  noise: {brightness: [0.5, 0.6, 0.7]}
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
out: ../../../runs/paper/noise-level/mnist-brightness
