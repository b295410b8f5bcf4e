# A row of docs/paper-table.md, and the training of its model. Train models/cifar10-base.yaml first.
extends: cifar10-rotation30.yaml
replace: [threat]
model: {weights: ../../runs/recipes/models/cifar10-scaling.safetensors}
threat: {scaling: 0.3}
noise: {pixel: 0.1}
train:
  output: ../../runs/recipes/models/cifar10-scaling.safetensors
  threat: {rotation: null, scaling: 0.32}
out: ../../runs/recipes/cifar10-scaling
