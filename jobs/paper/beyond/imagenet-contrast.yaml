# For `tss attack`: attacks wider than the certified set (docs/paper-jobs.md).
model: ../../../runs/paper/models/imagenet-contrast-brightness.safetensors
data: {source: imagenet, every: 100}
threat: {contrast: 0.4, brightness: 0.4}
noise: {contrast: 0.4, brightness: 0.4}
attack:
  models: [smoothed]
  beyond: [{contrast: 0.45}, {contrast: 0.5}]
train:
  model: torchvision:resnet50.IMAGENET1K_V1
  augment: noise
  flip: true
  consistency: 10
  epochs: 2
  batch_size: 128
  optimizer: sgd
  learning_rate: 0.001
  schedule: constant
out: ../../../runs/paper/beyond/imagenet-contrast
