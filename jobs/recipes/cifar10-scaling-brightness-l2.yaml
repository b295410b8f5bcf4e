# A row of docs/paper-table.md. `tss train cifar10-scaling-brightness.yaml` writes its model.
extends: cifar10-scaling-brightness.yaml
threat: {l2: 0.05}
train: null
out: ../../runs/recipes/cifar10-scaling-brightness-l2
