# A row of the paper's main table (docs/paper-jobs.md).
extends: mnist-scaling-brightness.yaml
replace: [threat, noise]
threat: {scaling: 0.3}
noise: {pixel: 0.12}
train:
  noise: {pixel: 0.12, brightness: 0.5}
out: ../../../runs/paper/main/mnist-scaling
