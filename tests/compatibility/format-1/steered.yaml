model:
  source: toy_net.py:build
  args:
    threshold: 0.253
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
  rotation: 4
  pixel: 0.1
