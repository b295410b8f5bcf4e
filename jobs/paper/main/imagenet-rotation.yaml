# A row of the paper's main table (docs/paper-jobs.md).
extends: imagenet-rotation-brightness.yaml
replace: [threat, noise]
threat: {rotation: 30}
noise: {pixel: 0.5}
train:
  noise: {pixel: 0.5, brightness: 0.2}
out: ../../../runs/paper/main/imagenet-rotation
