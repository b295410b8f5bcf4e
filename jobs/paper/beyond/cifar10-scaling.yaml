# For `tss attack`: attacks wider than the certified set (docs/paper-jobs.md).
model: ../../../runs/paper/models/cifar10-scaling-brightness.safetensors
data: {source: cifar10, every: 20}
threat: {scaling: 0.3}
noise: {pixel: 0.12}
attack:
  models: [smoothed]
  beyond: [{scaling: 0.35}, {scaling: 0.4}, {scaling: 0.5}]
train:
  architecture: cifar_resnet110
  threat: {scaling: 0.35}
  noise: {pixel: 0.12, brightness: 0.3}
  flip: true
  crop_padding: 4
  consistency: 10
  epochs: 150
  batch_size: 256
  optimizer: sgd
  learning_rate: 0.01
  schedule: step
  step_epochs: 50
out: ../../../runs/paper/beyond/cifar10-scaling
