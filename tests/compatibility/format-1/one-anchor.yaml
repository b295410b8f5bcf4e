model: toy_net.py:build
data: images.npz
max_samples: 2000
engine: local
device: cpu
workers: 1
batch_size: 256
channels_last: false
images_at_once: 1
threat:
  brightness: 0.03
noise:
  brightness: 0.08
