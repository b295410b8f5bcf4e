# For a GPU and all of ImageNet; not run. The paper's training, over the whole threat, and a noise for many anchors.
extends: ../../paper/main/imagenet-blur.yaml
model: ../../../runs/recipes/models/imagenet-gpu-blur.safetensors
noise: {blur: 2}
train: {augment: all, threat: {blur: 40}, consistency: 4, channels_last: true}
out: ../../../runs/recipes/imagenet-gpu-blur
