# A row of the paper's main table (docs/paper-jobs.md).
extends: mnist-blur.yaml
replace: [threat, noise]
model: ../../../runs/paper/models/mnist-brightness.safetensors
threat: {brightness: 0.5}
noise: {brightness: 0.6}
out: ../../../runs/paper/main/mnist-brightness
