# A row of docs/paper-table.md. Nothing is trained.
extends: models/imagenet.yaml
model: {denoiser: restorers.py:levelled}
threat: {contrast: 0.4, brightness: 0.4}
noise: {contrast: 0.8, brightness: 0.7}
out: ../../runs/recipes/imagenet-contrast-brightness
