# A row of the paper's main table (docs/paper-jobs.md).
extends: mnist-blur.yaml
model: ../../../runs/paper/models/mnist-four-way.safetensors
threat: {blur: 1, translation: 5, contrast: 0.1, brightness: 0.1}
noise: {translation: 10, contrast: 0.3, brightness: 0.3}
train:
  noise: {blur: 10, translation: 10, contrast: 0.3, brightness: 0.3, pixel: 0.05}
out: ../../../runs/paper/main/mnist-four-way
