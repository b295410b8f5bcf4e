# A row of docs/paper-table.md. `tss train cifar10-scaling.yaml` writes its model.
extends: cifar10-scaling.yaml
threat: {scaling: 0.3, brightness: 0.3}
noise: {brightness: 1}
max_samples: 30000
train: null
out: ../../runs/recipes/cifar10-scaling-brightness
