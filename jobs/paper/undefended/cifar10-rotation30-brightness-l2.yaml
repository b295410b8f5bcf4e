# The undefended model under this row's attacks (docs/paper-jobs.md).
model: ../../../runs/paper/models/cifar10-undefended.safetensors
data: {source: cifar10, every: 20}
threat: {rotation: 30, brightness: 0.2, l2: 0.05}
noise: {pixel: 0.05, brightness: 0.2}
attack:
  models: [plain]
train:
  architecture: cifar_resnet110
  augment: none
  flip: true
  crop_padding: 4
  epochs: 150
  batch_size: 256
  optimizer: sgd
  learning_rate: 0.01
  schedule: step
  step_epochs: 50
out: ../../../runs/paper/undefended/cifar10-rotation30-brightness-l2
