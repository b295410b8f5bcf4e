# A row of the paper's main table (docs/paper-jobs.md).
extends: imagenet-blur.yaml
model: ../../../runs/paper/models/imagenet-four-way.safetensors
threat: {blur: 10, translation: 10, contrast: 0.2, brightness: 0.2}
noise: {blur: 5, translation: 20, contrast: 0.4, brightness: 0.4}
train:
  noise: {blur: 5, translation: 20, contrast: 0.4, brightness: 0.4, pixel: 0.01}
out: ../../../runs/paper/main/imagenet-four-way
