# Blur noise with a standard deviation of 10 (docs/paper-jobs.md).
model: ../../../runs/paper/models/imagenet-blur-uniform.safetensors
data: {source: imagenet, every: 100}
threat: {blur: 36}
noise: {blur: {distribution: uniform, scale: 34.64}}
radius: blur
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
out: ../../../runs/paper/noise-distribution/imagenet-uniform
