# Reflection padding, as the paper's text says, on the unsmoothed model (docs/paper-jobs.md).
model: ../../../runs/paper/models/cifar10-translation-reflect.safetensors
data: {source: cifar10, every: 20}
threat: {translation: 20, padding: reflect}
train:
  architecture: cifar_resnet110
  augment: noise
  noise: {translation: 15}
  flip: true
  crop_padding: 4
  consistency: 10
  epochs: 150
  batch_size: 256
  optimizer: sgd
  learning_rate: 0.01
  schedule: step
  step_epochs: 50
out: ../../../runs/paper/variants/cifar10-translation-reflect
