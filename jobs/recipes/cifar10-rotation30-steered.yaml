# A row of docs/paper-table.md, and the training of its model. Train models/cifar10-base.yaml first.
extends: cifar10-rotation30.yaml
model: {weights: ../../runs/recipes/models/cifar10-steered.safetensors}
noise: {rotation: 6, pixel: 0.1, band: 0.6}
max_samples: 6000
train:
  output: ../../runs/recipes/models/cifar10-steered.safetensors
  noise: {rotation: 6, pixel: 0.1, band: 0.6, brightness: 0.3}
  epochs: 7
out: ../../runs/recipes/cifar10-rotation30-steered
