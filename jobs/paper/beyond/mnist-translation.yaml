# For `tss attack`: attacks wider than the certified set (docs/paper-jobs.md).
model: ../../../runs/paper/models/mnist-translation.safetensors
data: {source: mnist, every: 20}
threat: {translation: 8}
noise: {translation: 10}
attack:
  models: [smoothed]
  beyond: [{translation: 10}, {translation: 12}, {translation: 14}]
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
out: ../../../runs/paper/beyond/mnist-translation
