model: trained.safetensors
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
train:
  data: train.npz
  epochs: 30
  batch_size: 8
  optimizer: sgd
  mixed_precision: false
  architecture: small_cnn
  learning_rate: 0.05
