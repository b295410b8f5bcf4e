# A row of docs/paper-table.md. `tss train mnist-four-way.yaml` writes its model.
extends: mnist-four-way.yaml
replace: [threat, noise]
threat: {translation: 8}
noise: {translation: 10}
train: null
out: ../../runs/recipes/mnist-translation
