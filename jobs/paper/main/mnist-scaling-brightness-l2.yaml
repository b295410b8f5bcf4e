# A row of the paper's main table (docs/paper-jobs.md).
extends: mnist-scaling-brightness.yaml
threat: {l2: 0.05}
out: ../../../runs/paper/main/mnist-scaling-brightness-l2
