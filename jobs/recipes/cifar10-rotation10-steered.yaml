# A row of docs/paper-table.md. `tss train cifar10-rotation30-steered.yaml` writes its model.
extends: cifar10-rotation30-steered.yaml
threat: {rotation: 10}
train: null
out: ../../runs/recipes/cifar10-rotation10-steered
