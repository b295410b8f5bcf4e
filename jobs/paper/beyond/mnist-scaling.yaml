# For `tss attack`: attacks wider than the certified set (docs/paper-jobs.md).
model: ../../../runs/paper/models/mnist-scaling-brightness.safetensors
data: {source: mnist, every: 20}
threat: {scaling: 0.3}
noise: {pixel: 0.12}
attack:
  models: [smoothed]
  beyond: [{scaling: 0.35}, {scaling: 0.4}, {scaling: 0.5}]
train:
  architecture: mnist_43
  threat: {scaling: 0.55}
  noise: {pixel: 0.12, brightness: 0.5}
  consistency: 10
  epochs: 100
  batch_size: 400
  optimizer: sgd
  learning_rate: 0.01
  schedule: step
  step_epochs: 50
out: ../../../runs/paper/beyond/mnist-scaling
