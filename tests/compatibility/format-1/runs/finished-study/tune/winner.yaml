# The winner of `tss tune`, which writes this file afresh each time. Copy it before changing it.
model:
  source: /tmp/example/toy_net.py:build
  trust: false
data:
  source: /tmp/example/images.npz
  root: /tmp/example/cache/data
  split: test
  every: 1
  offset: 0
threat:
  padding: wrap
  brightness:
  - -0.03
  - 0.03
noise:
  brightness:
    distribution: gaussian
    scale: 0.04
method: auto
alpha: 0.001
seed: 0
max_samples: 2000
precision: float32
out: /tmp/example/runs/finished-study/tune/winner-1
engine: local
workers: 1
device: cpu
batch_size: 256
channels_last: false
compile: false
images_at_once: 1
