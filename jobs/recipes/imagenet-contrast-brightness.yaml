# A row of docs/paper-table.md. Nothing is trained.
extends: models/imagenet.yaml
model: {denoiser: restorers.py:levelled}
threat: {contrast: 0.4, brightness: 0.4}
noise: {contrast: 1.5, brightness: 10}
out: ../../runs/recipes/imagenet-contrast-brightness
