# A row of the paper's main table (docs/paper-jobs.md).
model: ../../../runs/paper/models/imagenet-scaling-brightness.safetensors
data: {source: imagenet, every: 100}
threat: {scaling: 0.3, brightness: 0.3}
noise: {pixel: 0.5, brightness: 0.3}
train:
  model: ../../../runs/paper/pretrained/resnet50-noise-0.50.pth.tar
  threat: {scaling: 0.35}
  flip: true
  consistency: 10
  epochs: 2
  batch_size: 128
  optimizer: sgd
  learning_rate: 0.001
  schedule: constant
out: ../../../runs/paper/main/imagenet-scaling-brightness
