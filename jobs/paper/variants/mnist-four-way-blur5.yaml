# The blur limit of the paper's settings table; its main table says 1 (docs/paper-jobs.md).
model: ../../../runs/paper/models/mnist-four-way.safetensors
data: {source: mnist, every: 20}
threat: {blur: 5, translation: 5, contrast: 0.1, brightness: 0.1}
noise: {blur: 10, translation: 10, contrast: 0.3, brightness: 0.3}
train:
  architecture: mnist_43
  augment: noise
  noise: {blur: 10, translation: 10, contrast: 0.3, brightness: 0.3, pixel: 0.05}
  consistency: 10
  epochs: 100
  batch_size: 400
  optimizer: sgd
  learning_rate: 0.01
  schedule: step
  step_epochs: 50
out: ../../../runs/paper/variants/mnist-four-way-blur5
