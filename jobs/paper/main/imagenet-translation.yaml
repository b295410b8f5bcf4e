# A row of the paper's main table (docs/paper-jobs.md).
model: ../../../runs/paper/models/imagenet-translation.safetensors
data: {source: imagenet, every: 100}
threat: {translation: 100}
noise: {translation: 30}
train:
  model: torchvision:resnet50.IMAGENET1K_V1
  augment: noise
  flip: true
  consistency: 10
  epochs: 2
  batch_size: 128
  optimizer: sgd
  learning_rate: 0.001
  schedule: constant
out: ../../../runs/paper/main/imagenet-translation
