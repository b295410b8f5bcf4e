# A row of the paper's main table (docs/paper-jobs.md).
extends: cifar10-blur.yaml
model: ../../../runs/paper/models/cifar10-four-way.safetensors
threat: {blur: 1, translation: 5, contrast: 0.1, brightness: 0.1}
noise: {blur: 1, translation: 10, contrast: 0.3, brightness: 0.3}
train:
  noise: {blur: 1, translation: 10, contrast: 0.3, brightness: 0.3, pixel: 0.01}
out: ../../../runs/paper/main/cifar10-four-way
