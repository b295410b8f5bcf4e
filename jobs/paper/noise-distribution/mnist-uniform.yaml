# Blur noise with a standard deviation of 10 (docs/paper-jobs.md).
model: ../../../runs/paper/models/mnist-blur-uniform.safetensors
data: {source: mnist, every: 20}
threat: {blur: 36}
noise: {blur: {distribution: uniform, scale: 34.64}}
radius: blur
train:
  architecture: mnist_43
  augment: noise
  consistency: 10
  epochs: 100
  batch_size: 400
  optimizer: sgd
  learning_rate: 0.01
  schedule: step
  step_epochs: 50
out: ../../../runs/paper/noise-distribution/mnist-uniform
