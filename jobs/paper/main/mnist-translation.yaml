# A row of the paper's main table (docs/paper-jobs.md).
extends: mnist-blur.yaml
replace: [threat, noise]
model: ../../../runs/paper/models/mnist-translation.safetensors
threat: {translation: 8}
noise: {translation: 10}
out: ../../../runs/paper/main/mnist-translation
