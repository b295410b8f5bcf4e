# A row of the paper's main table (docs/paper-jobs.md).
extends: cifar10-blur.yaml
replace: [threat, noise]
model: ../../../runs/paper/models/cifar10-translation.safetensors
threat: {translation: 20}
noise: {translation: 15}
out: ../../../runs/paper/main/cifar10-translation
