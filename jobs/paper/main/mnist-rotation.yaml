# A row of the paper's main table (docs/paper-jobs.md).
model: ../../../runs/paper/models/mnist-rotation-brightness.safetensors
data: {source: mnist, every: 20}
threat: {rotation: 50}
noise: {pixel: 0.12}
train:
  architecture: mnist_43
  threat: {rotation: 55}
  noise: {pixel: 0.12, brightness: 0.2}
  consistency: 10
  epochs: 100
  batch_size: 400
  optimizer: sgd
  learning_rate: 0.01
  schedule: step
  step_epochs: 50
out: ../../../runs/paper/main/mnist-rotation
