# A row of docs/paper-table.md, and the training of its model. Train models/cifar10-base.yaml first.
extends: cifar10-brightness.yaml
replace: [threat, noise]
model: {weights: ../../runs/recipes/models/cifar10-blur.safetensors}
threat: {blur: 16}
noise: {blur: 0.7}
max_samples: 10000
train:
  output: ../../runs/recipes/models/cifar10-blur.safetensors
  threat: {blur: 18}
  epochs: 8
out: ../../runs/recipes/cifar10-blur
