# Attacks the images of mnist-rotation.yaml. Run that with `tss certify` first, and its certificates are checked too.
model:
  source: $TSS_MODELS/networks.py:mnist_cnn
  weights: $TSS_MODELS/mnist-rotation.safetensors
data:
  source: mnist
  every: 20
threat: {rotation: 50}
noise: {pixel: 0.12}
out: runs/mnist-rotation
attack:
  methods: [random, random+, pgd]
  models: [smoothed, plain]
  starts: 100
