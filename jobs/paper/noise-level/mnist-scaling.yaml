# For `tss tune`: a model for each noise level (docs/paper-jobs.md).
model: ../../../runs/paper/models/mnist-scaling-holdout.safetensors
data: {source: mnist, every: 20}
threat: {scaling: 0.3}
noise: {pixel: 0.12}
tune:
  noise: {pixel: [0.05, 0.12, 0.2]}
  train: true
  images: 500
  early_stopping: false
train:
  architecture: mnist_43
  threat: {scaling: 0.55}
  consistency: 10
  epochs: 100
  batch_size: 400
  optimizer: sgd
  learning_rate: 0.01
  schedule: step
  step_epochs: 50
  holdout: 500
out: ../../../runs/paper/noise-level/mnist-scaling
