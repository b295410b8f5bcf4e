# A row of the paper's main table (docs/paper-jobs.md).
extends: imagenet-blur.yaml
replace: [threat, noise]
model: ../../../runs/paper/models/imagenet-contrast-brightness.safetensors
threat: {contrast: 0.4, brightness: 0.4}
noise: {contrast: 0.4, brightness: 0.4}
out: ../../../runs/paper/main/imagenet-contrast-brightness
