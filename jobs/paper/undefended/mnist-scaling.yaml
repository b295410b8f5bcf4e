# The undefended model under this row's attacks (docs/paper-jobs.md).
model: ../../../runs/paper/models/mnist-undefended.safetensors
data: {source: mnist, every: 20}
threat: {scaling: 0.3}
noise: {pixel: 0.12}
attack:
  models: [plain]
train:
  architecture: mnist_43
  augment: none
  epochs: 100
  batch_size: 400
  optimizer: sgd
  learning_rate: 0.01
  schedule: step
  step_epochs: 50
out: ../../../runs/paper/undefended/mnist-scaling
