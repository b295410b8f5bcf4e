# For `tss tune`: a model for each noise level (docs/paper-jobs.md).
model: ../../../runs/paper/models/imagenet-scaling-holdout.safetensors
data: {source: imagenet, every: 100}
threat: {scaling: 0.3}
noise: {pixel: 0.5}
tune:
  noise: {pixel: [0.25, 0.5, 1.0]}
  train: true
  images: 500
  early_stopping: false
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
  holdout: 500
out: ../../../runs/paper/noise-level/imagenet-scaling
