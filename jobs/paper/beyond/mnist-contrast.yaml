# For `tss attack`: attacks wider than the certified set (docs/paper-jobs.md).
model: ../../../runs/paper/models/mnist-contrast-brightness.safetensors
data: {source: mnist, every: 20}
threat: {contrast: 0.5, brightness: 0.5}
noise: {contrast: 1.0, brightness: 1.0}
attack:
  models: [smoothed]
  beyond: [{contrast: 0.52}, {contrast: 0.55}, {contrast: 0.6}]
train:
  architecture: mnist_43
  augment: noise
  noise: {contrast: 0.6, brightness: 0.6}
  consistency: 10
  epochs: 100
  batch_size: 400
  optimizer: sgd
  learning_rate: 0.01
  schedule: step
  step_epochs: 50
out: ../../../runs/paper/beyond/mnist-contrast
