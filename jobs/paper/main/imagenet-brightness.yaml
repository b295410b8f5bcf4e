# A row of the paper's main table (docs/paper-jobs.md).
extends: imagenet-blur.yaml
replace: [threat, noise]
model: ../../../runs/paper/models/imagenet-brightness.safetensors
threat: {brightness: 0.4}
noise: {brightness: 0.4}
out: ../../../runs/paper/main/imagenet-brightness
