# A row of the paper's main table (docs/paper-jobs.md).
extends: imagenet-scaling-brightness.yaml
threat: {l2: 0.05}
out: ../../../runs/paper/main/imagenet-scaling-brightness-l2
