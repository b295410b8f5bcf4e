# A row of docs/paper-table.md, and the training of its model, which is smaller than that of cifar10-scaling.yaml.
extends: models/cifar10-base.yaml
replace: [threat, noise, precision]
model: {source: networks.py:small_centred_photos, weights: ../../runs/recipes/models/cifar10-small-scaling.safetensors}
threat: {scaling: 0.3, brightness: 0.3}
noise: {pixel: 0.1, brightness: 1}
max_samples: 20000
train:
  output: ../../runs/recipes/models/cifar10-small-scaling.safetensors
  threat: {scaling: 0.32}
  crop_padding: 0
  epochs: 18
  warmup_epochs: 1
out: ../../runs/recipes/cifar10-scaling-brightness
