# A row of docs/paper-table.md, and the training of its model.
model: {source: networks.py:digits, weights: ../../runs/recipes/models/mnist-scaling-brightness.safetensors}
data: {source: mnist, every: 20}
threat: {scaling: 0.5, brightness: 0.5}
noise: {pixel: 0.12, brightness: 4}
train:
  output: ../../runs/recipes/models/mnist-scaling-brightness.safetensors
  holdout: 1000
  threat: {scaling: [0.45, 1.55]}
  noise: {pixel: 0.2, brightness: 1}
  consistency: 3
  epochs: 12
  learning_rate: 0.004
  weight_decay: 0.05
  warmup_epochs: 0.5
  channels_last: true
tune: {noise: {pixel: [0.12, 0.2, 0.3]}, images: 300, certify_winner: false}
out: ../../runs/recipes/mnist-scaling-brightness
