# With a model trained for scaling alone, not for scaling and brightness (docs/paper-jobs.md).
model: ../../../runs/paper/models/mnist-scaling.safetensors
data: {source: mnist, every: 20}
threat: {scaling: 0.3}
noise: {pixel: 0.12}
train:
  architecture: mnist_43
  threat: {scaling: 0.35}
  consistency: 10
  epochs: 100
  batch_size: 400
  optimizer: sgd
  learning_rate: 0.01
  schedule: step
  step_epochs: 50
out: ../../../runs/paper/variants/mnist-scaling-own-model
