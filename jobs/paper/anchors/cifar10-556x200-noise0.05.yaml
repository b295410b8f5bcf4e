# The paper's trade-off between tightness and work (docs/paper-jobs.md).
model: ../../../runs/paper/models/cifar10-rotation10-brightness.safetensors
data: {source: cifar10, every: 20}
threat: {rotation: 10, brightness: 0.1}
noise: {pixel: 0.05, brightness: 0.2}
method: paper
anchors: 556
steps: 200
train:
  architecture: cifar_resnet110
  threat: {rotation: 12.5}
  flip: true
  crop_padding: 4
  consistency: 10
  epochs: 150
  batch_size: 256
  optimizer: sgd
  learning_rate: 0.01
  schedule: step
  step_epochs: 50
out: ../../../runs/paper/anchors/cifar10-556x200-noise0.05
