# A row of the paper's main table (docs/paper-jobs.md).
extends: cifar10-blur.yaml
replace: [threat, noise]
model: ../../../runs/paper/models/cifar10-brightness.safetensors
threat: {brightness: 0.4}
noise: {brightness: 0.3}
out: ../../../runs/paper/main/cifar10-brightness
