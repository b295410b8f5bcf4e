# A row of the paper's main table (docs/paper-jobs.md).
extends: imagenet-scaling-brightness.yaml
replace: [threat, noise]
threat: {scaling: 0.3}
noise: {pixel: 0.5}
train:
  noise: {pixel: 0.5, brightness: 0.3}
out: ../../../runs/paper/main/imagenet-scaling
