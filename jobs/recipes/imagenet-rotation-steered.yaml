# A row of docs/paper-table.md, and the training of its model.
extends: models/imagenet.yaml
model: {weights: ../../runs/recipes/models/imagenet-steered.safetensors}
threat: {rotation: 30}
noise: {rotation: 8, pixel: 0.2, band: 0.3}
train:
  output: ../../runs/recipes/models/imagenet-steered.safetensors
  model: {weights: null}
  data: {source: ../../runs/recipes/imagenet-val/train.parquet, resize: 224}
  holdout: 200
  flip: true
  epochs: 3
  batch_size: 50
  learning_rate: 0.00003
  channels_last: true
out: ../../runs/recipes/imagenet-rotation-steered
