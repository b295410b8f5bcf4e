# For a GPU and all of ImageNet; not run. The model must learn the low band, so it trains longer and faster than for blur.
extends: imagenet-blur.yaml
replace: [threat, noise]
model: ../../../runs/recipes/models/imagenet-gpu-steered.safetensors
threat: {rotation: 30}
noise: {rotation: 8, pixel: 0.2, band: 0.3}
train: {threat: {blur: null, rotation: 33}, epochs: 10, learning_rate: 0.01, schedule: cosine, warmup_epochs: 0.5}
out: ../../../runs/recipes/imagenet-gpu-steered
