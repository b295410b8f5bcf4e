# A row of docs/paper-table.md. `tss train mnist-four-way.yaml` writes its model.
extends: mnist-four-way.yaml
replace: [threat, noise]
threat: {brightness: 0.5}
noise: {brightness: 1}
train: null
out: ../../runs/recipes/mnist-brightness
