# A row of docs/paper-table.md, and the training of its model.
model: {source: networks.py:digits, weights: ../../runs/recipes/models/mnist-blur.safetensors}
data: {source: mnist, every: 20}
threat: {blur: 36}
noise: {blur: 10}
train:
  output: ../../runs/recipes/models/mnist-blur.safetensors
  holdout: 1000
  threat: {blur: 44}
  noise: {blur: 4}
  epochs: 14
  learning_rate: 0.004
  weight_decay: 0.05
  warmup_epochs: 0.5
  channels_last: true
tune: {noise: {blur: [7, 10, 15, 25]}, images: 300, certify_winner: false}
out: ../../runs/recipes/mnist-blur
