model:
  source: network.py:build
  weights: weights.safetensors
data:
  source: mnist-5k
  split: test
  limit: 100
threat: {rotation: 30}
noise: {pixel: 0.2}
out: .
