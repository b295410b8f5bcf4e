# The paper's trade-off between tightness and work (docs/paper-jobs.md).
model: ../../../runs/paper/models/mnist-scaling-brightness.safetensors
data: {source: mnist, every: 20}
threat: {scaling: 0.5, brightness: 0.5}
noise: {pixel: 0.12, brightness: 0.5}
method: paper
anchors: 250
steps: 500
train:
  architecture: mnist_43
  threat: {scaling: 0.55}
  consistency: 10
  epochs: 100
  batch_size: 400
  optimizer: sgd
  learning_rate: 0.01
  schedule: step
  step_epochs: 50
out: ../../../runs/paper/anchors/mnist-250x500-noise0.12
