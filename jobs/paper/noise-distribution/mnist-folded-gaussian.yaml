# Blur noise with a standard deviation of 10 (docs/paper-jobs.md).
model: ../../../runs/paper/models/mnist-blur-folded-gaussian.safetensors
data: {source: mnist, every: 20}
threat: {blur: 36}
noise: {blur: {distribution: folded_gaussian, scale: 16.59}}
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
out: ../../../runs/paper/noise-distribution/mnist-folded-gaussian
