# A row of the paper's main table (docs/paper-jobs.md).
extends: imagenet-rotation-brightness.yaml
threat: {l2: 0.05}
out: ../../../runs/paper/main/imagenet-rotation-brightness-l2
