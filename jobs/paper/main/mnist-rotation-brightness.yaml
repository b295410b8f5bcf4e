# A row of the paper's main table (docs/paper-jobs.md).
extends: mnist-blur.yaml
replace: [threat, noise]
model: ../../../runs/paper/models/mnist-rotation-brightness.safetensors
threat: {rotation: 50, brightness: 0.2}
noise: {pixel: 0.12, brightness: 0.2}
train:
  threat: {rotation: 55}
  augment: null
out: ../../../runs/paper/main/mnist-rotation-brightness
