# For `tss attack`: attacks wider than the certified set (docs/paper-jobs.md).
model: ../../../runs/paper/models/cifar10-contrast-brightness.safetensors
data: {source: cifar10, every: 20}
threat: {contrast: 0.4, brightness: 0.4}
noise: {contrast: 0.6, brightness: 0.6}
attack:
  models: [smoothed]
  beyond: [{contrast: 0.45}, {contrast: 0.5}, {contrast: 0.55}]
train:
  architecture: cifar_resnet110
  augment: noise
  noise: {contrast: 0.4, brightness: 0.4}
  flip: true
  crop_padding: 4
  consistency: 10
  epochs: 150
  batch_size: 256
  optimizer: sgd
  learning_rate: 0.01
  schedule: step
  step_epochs: 50
out: ../../../runs/paper/beyond/cifar10-contrast
