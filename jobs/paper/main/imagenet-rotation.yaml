# A row of the paper's main table (docs/paper-jobs.md).
model: ../../../runs/paper/models/imagenet-rotation-brightness.safetensors
data: {source: imagenet, every: 100}
threat: {rotation: 30}
noise: {pixel: 0.5}
train:
  model: ../../../runs/paper/pretrained/resnet50-noise-0.50.pth.tar
  threat: {rotation: 35}
  noise: {pixel: 0.5, brightness: 0.2}
  flip: true
  consistency: 10
  epochs: 2
  batch_size: 128
  optimizer: sgd
  learning_rate: 0.001
  schedule: constant
out: ../../../runs/paper/main/imagenet-rotation
