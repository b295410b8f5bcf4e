# The study of docs/tuning.md. $TSS_MODELS holds the network and its weights, $TSS_DATA the MNIST files.
model:
  source: $TSS_MODELS/networks.py:mnist_cnn
  weights: $TSS_MODELS/mnist-rotation.safetensors
data:
  source: mnist
  every: 200
threat: {rotation: 50}
noise: {pixel: 0.12}
max_samples: 30000
workers: 1 # with more, which trials stop early depends on which report first
tune:
  noise:
    pixel: [0.005, 0.06, 0.12, 0.18, 0.25, 0.35, 0.5, 0.7, 1.0]
  images: 40
