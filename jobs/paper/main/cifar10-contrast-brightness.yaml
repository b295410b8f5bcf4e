# A row of the paper's main table (docs/paper-jobs.md).
extends: cifar10-blur.yaml
replace: [threat, noise]
model: ../../../runs/paper/models/cifar10-contrast-brightness.safetensors
threat: {contrast: 0.4, brightness: 0.4}
noise: {contrast: 0.6, brightness: 0.6}
train:
  noise: {contrast: 0.4, brightness: 0.4}
out: ../../../runs/paper/main/cifar10-contrast-brightness
