# A row of the paper's main table (docs/paper-jobs.md).
model: ../../../runs/paper/models/cifar10-four-way.safetensors
data: {source: cifar10, every: 20}
threat: {blur: 1, translation: 5, contrast: 0.1, brightness: 0.1}
noise: {blur: 1, translation: 10, contrast: 0.3, brightness: 0.3}
train:
  architecture: cifar_resnet110
  augment: noise
  noise: {blur: 1, translation: 10, contrast: 0.3, brightness: 0.3, pixel: 0.01}
  flip: true
  crop_padding: 4
  consistency: 10
  epochs: 150
  batch_size: 256
  optimizer: sgd
  learning_rate: 0.01
  schedule: step
  step_epochs: 50
out: ../../../runs/paper/main/cifar10-four-way
