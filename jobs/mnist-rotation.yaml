# The benchmark of docs/performance.md. $TSS_MODELS holds the network and its weights, $TSS_DATA the MNIST files.
model:
  source: $TSS_MODELS/networks.py:mnist_cnn
  weights: $TSS_MODELS/mnist-rotation.safetensors
data:
  source: mnist
  every: 20
threat: {rotation: 50}
noise: {pixel: 0.12}
alpha: 0.001
workers: 2
