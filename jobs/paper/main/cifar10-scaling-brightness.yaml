# A row of the paper's main table (docs/paper-jobs.md).
extends: cifar10-blur.yaml
replace: [threat, noise]
model: ../../../runs/paper/models/cifar10-scaling-brightness.safetensors
threat: {scaling: 0.3, brightness: 0.3}
noise: {pixel: 0.12, brightness: 0.3}
train:
  threat: {scaling: 0.35}
  augment: null
out: ../../../runs/paper/main/cifar10-scaling-brightness
