# A row of docs/paper-table.md. `tss train mnist-four-way.yaml` writes its model.
extends: mnist-four-way.yaml
replace: [threat, noise]
threat: {contrast: 0.5, brightness: 0.5}
noise: {contrast: 1, brightness: 1}
train: null
out: ../../runs/recipes/mnist-contrast-brightness
