# A row of docs/paper-table.md. Nothing is trained.
extends: models/imagenet.yaml
model: {denoiser: restorers.py:deblurred}
threat: {blur: 36}
noise: {blur: 5}
out: ../../runs/recipes/imagenet-blur
