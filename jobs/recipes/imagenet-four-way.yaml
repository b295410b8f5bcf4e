# A row of docs/paper-table.md. Nothing is trained.
extends: models/imagenet.yaml
model: {denoiser: restorers.py:levelled_and_deblurred}
threat: {blur: 10, translation: 10, contrast: 0.2, brightness: 0.2}
noise: {blur: 2, translation: 40, contrast: 1.5, brightness: 10}
out: ../../runs/recipes/imagenet-four-way
