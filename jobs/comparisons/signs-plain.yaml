# A classifier that never saw noise (docs/training.md, "A denoiser"). Point `data` at your copy of GTSRB.
model: {source: ../recipes/networks.py:signs, weights: ../../runs/recipes/models/signs-plain.safetensors, input_size: 32}
data: {source: ./gtsrb, limit: 200}
threat: {rotation: 10}
max_samples: 20000
train:
  output: ../../runs/recipes/models/signs-plain.safetensors
  augment: none
  crop_padding: 2
  epochs: 15
  batch_size: 64
  learning_rate: 0.004
  weight_decay: 0.05
  channels_last: true
out: ../../runs/recipes/signs-plain
