# A row of the paper's main table (docs/paper-jobs.md).
extends: mnist-blur.yaml
replace: [threat, noise]
model: ../../../runs/paper/models/mnist-contrast-brightness.safetensors
threat: {contrast: 0.5, brightness: 0.5}
noise: {contrast: 1.0, brightness: 1.0}
train:
  noise: {contrast: 0.6, brightness: 0.6}
out: ../../../runs/paper/main/mnist-contrast-brightness
