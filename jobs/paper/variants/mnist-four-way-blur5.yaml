# The blur limit of the paper's settings table; its main table says 1 (docs/paper-jobs.md).
extends: ../main/mnist-four-way.yaml
threat: {blur: 5}
out: ../../../runs/paper/variants/mnist-four-way-blur5
