# A row of docs/paper-table.md, and the training of its model. Train models/cifar10-base.yaml first.
extends: cifar10-brightness.yaml
replace: [threat, noise]
model: {weights: ../../runs/recipes/models/cifar10-shifted.safetensors}
threat: {blur: 1, translation: 5, contrast: 0.1, brightness: 0.1}
noise: {blur: 0.15, translation: 60, contrast: 0.6, brightness: 0.5}
max_samples: 5000
train:
  output: ../../runs/recipes/models/cifar10-shifted.safetensors
  threat: {blur: 0.8, translation: 5}
  noise: {blur: 0.1, translation: 60}
  crop_padding: 0
  epochs: 14
out: ../../runs/recipes/cifar10-four-way
