# A row of docs/paper-table.md. `tss train cifar10-brightness.yaml` writes its model.
extends: cifar10-brightness.yaml
threat: {contrast: 0.4, brightness: 0.4}
noise: {contrast: 0.6, brightness: 0.5}
train: null
out: ../../runs/recipes/cifar10-contrast-brightness
