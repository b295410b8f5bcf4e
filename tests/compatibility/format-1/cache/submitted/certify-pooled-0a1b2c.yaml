command: certify
format: 1
include:
- /tmp/example/toy_net.py
job:
  alpha: 0.001
  batch_size: 256
  channels_last: false
  compile: false
  data:
    every: 1
    offset: 0
    root: /tmp/example/cache/data
    source: /tmp/example/images.npz
    split: test
  device: cpu
  engine: local
  images_at_once: 1
  max_samples: 2000
  method: auto
  model:
    source: /tmp/example/toy_net.py:build
    trust: false
  noise:
    pixel: 0.1
  out: /tmp/example/runs/pooled
  precision: float32
  seed: 0
  threat:
    padding: wrap
    rotation:
    - -10.0
    - 10.0
  workers: 1
