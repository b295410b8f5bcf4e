# Reflection padding, as the paper's text says, on the unsmoothed model (docs/paper-jobs.md).
model: ../../../runs/paper/models/imagenet-translation-reflect.safetensors
data: {source: imagenet, every: 100}
threat: {translation: 100, padding: reflect}
train:
  model: torchvision:resnet50.IMAGENET1K_V1
  augment: noise
  noise: {translation: 30}
  flip: true
  consistency: 10
  epochs: 2
  batch_size: 128
  optimizer: sgd
  learning_rate: 0.001
  schedule: constant
out: ../../../runs/paper/variants/imagenet-translation-reflect
