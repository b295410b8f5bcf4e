# A row of docs/paper-table.md, and the training of its model.
model: {source: networks.py:wrapped_digits, weights: ../../runs/recipes/models/mnist-four-way.safetensors}
data: {source: mnist, every: 20}
threat: {blur: 1, translation: 5, contrast: 0.1, brightness: 0.1}
noise: {blur: 0.5, translation: 10, contrast: 0.5, brightness: 0.5}
train:
  output: ../../runs/recipes/models/mnist-four-way.safetensors
  holdout: 1000
  noise: {blur: 0.5, translation: 10, pixel: 0.05}
  epochs: 16
  learning_rate: 0.004
  weight_decay: 0.05
  warmup_epochs: 0.5
out: ../../runs/recipes/mnist-four-way
