model:
  source: toy_net.py:layers
  weights: fine-tuned.safetensors
data: images.npz
max_samples: 2000
engine: local
device: cpu
workers: 1
batch_size: 256
channels_last: false
images_at_once: 1
threat:
  rotation: 10
noise:
  pixel: 0.1
train:
  data: train.npz
  epochs: 2
  batch_size: 8
  optimizer: sgd
  mixed_precision: false
  model:
    source: toy_net.py:layers
  output: fine-tuned.safetensors
