# A row of the paper's main table (docs/paper-jobs.md).
extends: cifar10-rotation10-brightness.yaml
replace: [threat, noise]
threat: {rotation: 10}
noise: {pixel: 0.05}
train:
  noise: {pixel: 0.05, brightness: 0.2}
out: ../../../runs/paper/main/cifar10-rotation10
