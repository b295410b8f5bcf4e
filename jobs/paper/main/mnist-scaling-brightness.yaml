# A row of the paper's main table (docs/paper-jobs.md).
extends: mnist-blur.yaml
replace: [threat, noise]
model: ../../../runs/paper/models/mnist-scaling-brightness.safetensors
threat: {scaling: 0.5, brightness: 0.5}
noise: {pixel: 0.12, brightness: 0.5}
train:
  threat: {scaling: 0.55}
  augment: null
out: ../../../runs/paper/main/mnist-scaling-brightness
