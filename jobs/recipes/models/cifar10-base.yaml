# The model from which most of CIFAR-10's are fine-tuned. One noisy copy an image makes an epoch cheap.
model: {source: ../networks.py:centred_photos, weights: ../../../runs/recipes/models/cifar10-base.safetensors}
data: {source: cifar10, every: 20}
threat: {rotation: 30}
noise: {pixel: 0.07}
precision: bfloat16
train:
  output: ../../../runs/recipes/models/cifar10-base.safetensors
  holdout: 500
  flip: true
  crop_padding: 2
  epochs: 34
  batch_size: 128
  optimizer: sgd
  learning_rate: 0.15
  weight_decay: 0.0005
  warmup_epochs: 2
  channels_last: true
out: ../../../runs/recipes/cifar10-base
