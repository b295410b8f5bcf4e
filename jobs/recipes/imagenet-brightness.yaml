# A row of docs/paper-table.md. Nothing is trained.
extends: models/imagenet.yaml
model: {source: timm:resnet50.a1_in1k, denoiser: restorers.py:levelled}
threat: {brightness: 0.4}
noise: {brightness: 10}
out: ../../runs/recipes/imagenet-brightness
