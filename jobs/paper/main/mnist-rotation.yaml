# A row of the paper's main table (docs/paper-jobs.md).
extends: mnist-rotation-brightness.yaml
replace: [threat, noise]
threat: {rotation: 50}
noise: {pixel: 0.12}
train:
  noise: {pixel: 0.12, brightness: 0.2}
out: ../../../runs/paper/main/mnist-rotation
