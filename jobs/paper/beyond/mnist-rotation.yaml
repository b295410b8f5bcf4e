# For `tss attack`: attacks wider than the certified set (docs/paper-jobs.md).
model: ../../../runs/paper/models/mnist-rotation-brightness.safetensors
data: {source: mnist, every: 20}
threat: {rotation: 50}
noise: {pixel: 0.12}
attack:
  models: [smoothed]
  beyond: [{rotation: 52}, {rotation: 55}, {rotation: 60}]
train:
  architecture: mnist_43
  threat: {rotation: 55}
  noise: {pixel: 0.12, brightness: 0.2}
  consistency: 10
  epochs: 100
  batch_size: 400
  optimizer: sgd
  learning_rate: 0.01
  schedule: step
  step_epochs: 50
out: ../../../runs/paper/beyond/mnist-rotation
