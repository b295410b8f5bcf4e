# A row of the paper's main table (docs/paper-jobs.md).
extends: cifar10-scaling-brightness.yaml
replace: [threat, noise]
threat: {scaling: 0.3}
noise: {pixel: 0.12}
train:
  noise: {pixel: 0.12, brightness: 0.3}
out: ../../../runs/paper/main/cifar10-scaling
