# A row of the paper's main table (docs/paper-jobs.md).
model: ../../../runs/paper/models/mnist-brightness.safetensors
data: {source: mnist, every: 20}
threat: {brightness: 0.5}
noise: {brightness: 0.6}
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
out: ../../../runs/paper/main/mnist-brightness
