# A row of docs/paper-table.md. `tss train cifar10-four-way.yaml` writes its model.
extends: cifar10-four-way.yaml
replace: [threat, noise, max_samples]
threat: {translation: 20}
noise: {translation: 60}
precision: float32 # the exact certificate asks for a far larger lead at half precision
train: null
out: ../../runs/recipes/cifar10-translation
