# Blur noise with a standard deviation of 5 (docs/paper-jobs.md).
model: ../../../runs/paper/models/cifar10-blur-folded-gaussian.safetensors
data: {source: cifar10, every: 20}
threat: {blur: 16}
noise: {blur: {distribution: folded_gaussian, scale: 8.29}}
radius: blur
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
out: ../../../runs/paper/noise-distribution/cifar10-folded-gaussian
