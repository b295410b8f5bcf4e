# A row of docs/paper-table.md. `tss train cifar10-rotation30-steered.yaml` writes its model.
extends: cifar10-rotation30-steered.yaml
threat: {rotation: 30, brightness: 0.2}
noise: {brightness: 0.3}
train: null
out: ../../runs/recipes/cifar10-rotation30-brightness-steered
