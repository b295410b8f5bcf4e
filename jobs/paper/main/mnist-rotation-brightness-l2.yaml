# A row of the paper's main table (docs/paper-jobs.md).
extends: mnist-rotation-brightness.yaml
threat: {l2: 0.05}
out: ../../../runs/paper/main/mnist-rotation-brightness-l2
