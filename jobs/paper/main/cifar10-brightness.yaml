# A row of the paper's main table (docs/paper-jobs.md).
model: ../../../runs/paper/models/cifar10-brightness.safetensors
data: {source: cifar10, every: 20}
threat: {brightness: 0.4}
noise: {brightness: 0.3}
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
out: ../../../runs/paper/main/cifar10-brightness
