# A row of the paper's main table (docs/paper-jobs.md).
extends: imagenet-blur.yaml
replace: [threat, noise]
model: ../../../runs/paper/models/imagenet-scaling-brightness.safetensors
threat: {scaling: 0.3, brightness: 0.3}
noise: {pixel: 0.5, brightness: 0.3}
train:
  model: ../../../runs/paper/pretrained/resnet50-noise-0.50.pth.tar
  threat: {scaling: 0.35}
  augment: null
out: ../../../runs/paper/main/imagenet-scaling-brightness
