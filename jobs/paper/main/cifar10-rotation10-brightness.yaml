# A row of the paper's main table (docs/paper-jobs.md).
extends: cifar10-blur.yaml
replace: [threat, noise]
model: ../../../runs/paper/models/cifar10-rotation10-brightness.safetensors
threat: {rotation: 10, brightness: 0.1}
noise: {pixel: 0.05, brightness: 0.2}
train:
  threat: {rotation: 12.5}
  augment: null
out: ../../../runs/paper/main/cifar10-rotation10-brightness
