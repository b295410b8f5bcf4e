# A row of the paper's main table (docs/paper-jobs.md).
extends: cifar10-rotation10-brightness.yaml
threat: {l2: 0.05}
out: ../../../runs/paper/main/cifar10-rotation10-brightness-l2
