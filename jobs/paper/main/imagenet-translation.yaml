# A row of the paper's main table (docs/paper-jobs.md).
extends: imagenet-blur.yaml
replace: [threat, noise]
model: ../../../runs/paper/models/imagenet-translation.safetensors
threat: {translation: 100}
noise: {translation: 30}
out: ../../../runs/paper/main/imagenet-translation
