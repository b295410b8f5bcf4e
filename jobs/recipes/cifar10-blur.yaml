# A row of docs/paper-table.md, and the training of its model.
extends: models/cifar10-base.yaml
replace: [threat, noise, precision]
model: {source: networks.py:low_band_photos, weights: ../../runs/recipes/models/cifar10-blur.safetensors}
threat: {blur: 16}
noise: {blur: 0.7}
max_samples: 10000
train:
  output: ../../runs/recipes/models/cifar10-blur.safetensors
  threat: {blur: 18}
  crop_padding: 0
  epochs: 12
  warmup_epochs: 1
out: ../../runs/recipes/cifar10-blur
