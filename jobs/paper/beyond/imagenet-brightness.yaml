# For `tss attack`: attacks wider than the certified set (docs/paper-jobs.md).
model: ../../../runs/paper/models/imagenet-brightness.safetensors
data: {source: imagenet, every: 100}
threat: {brightness: 0.4}
noise: {brightness: 0.4}
attack:
  models: [smoothed]
  beyond: [{brightness: 0.45}, {brightness: 0.5}]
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
out: ../../../runs/paper/beyond/imagenet-brightness
