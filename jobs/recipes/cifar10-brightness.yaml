# A row of docs/paper-table.md, and the training of its model. Train models/cifar10-base.yaml first.
extends: models/cifar10-base.yaml
replace: [threat, noise]
model: {source: networks.py:standardised_photos, weights: ../../runs/recipes/models/cifar10-lighting.safetensors}
threat: {brightness: 0.4}
noise: {brightness: 0.5}
train:
  model: {weights: ../../runs/recipes/models/cifar10-base.safetensors}
  output: ../../runs/recipes/models/cifar10-lighting.safetensors
  epochs: 10
  learning_rate: 0.05
  warmup_epochs: 0.3
  seed: 1
out: ../../runs/recipes/cifar10-brightness
