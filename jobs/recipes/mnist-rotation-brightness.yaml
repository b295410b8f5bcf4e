# A row of docs/paper-table.md, and the training of its model.
model: {source: networks.py:digits, weights: ../../runs/recipes/models/mnist-rotation-brightness.safetensors}
data: {source: mnist, every: 20}
threat: {rotation: 50, brightness: 0.2}
noise: {pixel: 0.2, brightness: 0.2}
train:
  output: ../../runs/recipes/models/mnist-rotation-brightness.safetensors
  holdout: 1000
  threat: {rotation: 58, brightness: 0.2}
  noise: {pixel: 0.2, brightness: 0.2}
  consistency: 3
  epochs: 12
  learning_rate: 0.004
  weight_decay: 0.05
  warmup_epochs: 0.5
  channels_last: true
tune: {noise: {pixel: [0.2, 0.3]}, images: 300, certify_winner: false}
out: ../../runs/recipes/mnist-rotation-brightness
