# A row of the paper's main table (docs/paper-jobs.md).
model: ../../../runs/paper/models/mnist-contrast-brightness.safetensors
data: {source: mnist, every: 20}
threat: {contrast: 0.5, brightness: 0.5}
noise: {contrast: 1.0, brightness: 1.0}
train:
  architecture: mnist_43
  augment: noise
  noise: {contrast: 0.6, brightness: 0.6}
  consistency: 10
  epochs: 100
  batch_size: 400
  optimizer: sgd
  learning_rate: 0.01
  schedule: step
  step_epochs: 50
out: ../../../runs/paper/main/mnist-contrast-brightness
