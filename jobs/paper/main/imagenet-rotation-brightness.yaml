# A row of the paper's main table (docs/paper-jobs.md).
extends: imagenet-blur.yaml
replace: [threat, noise]
model: ../../../runs/paper/models/imagenet-rotation-brightness.safetensors
threat: {rotation: 30, brightness: 0.2}
noise: {pixel: 0.5, brightness: 0.2}
train:
  model: ../../../runs/paper/pretrained/resnet50-noise-0.50.pth.tar
  threat: {rotation: 35}
  augment: null
out: ../../../runs/paper/main/imagenet-rotation-brightness
