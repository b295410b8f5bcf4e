# A row of docs/paper-table.md. `tss train cifar10-four-way.yaml` writes its model.
extends: cifar10-four-way.yaml
replace: [threat, noise, max_samples]
threat: {translation: 20}
noise: {translation: 60}
train: null
out: ../../runs/recipes/cifar10-translation
