# The paper's trade-off between tightness and work (docs/paper-jobs.md).
model: ../../../runs/paper/models/mnist-scaling-brightness-noise0.09.safetensors
data: {source: mnist, every: 20}
threat: {scaling: 0.5, brightness: 0.5}
noise: {pixel: 0.09, brightness: 0.5}
method: paper
anchors: 2500
steps: 50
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
out: ../../../runs/paper/anchors/mnist-2500x50-noise0.09
