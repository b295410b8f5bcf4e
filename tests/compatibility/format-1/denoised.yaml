model:
  source: toy_net.py:build
  denoiser: denoiser.safetensors
data: images.npz
max_samples: 300
engine: local
device: cpu
workers: 1
batch_size: 256
channels_last: false
images_at_once: 1
threat:
  l2: 0.03
noise:
  pixel: 0.1
train:
  data: train.npz
  epochs: 2
  batch_size: 8
  optimizer: sgd
  mixed_precision: false
  denoiser: true
