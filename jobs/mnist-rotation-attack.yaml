# Attacks the images of mnist-rotation.yaml. Run that with `tss certify` first, and its certificates are checked too.
extends: mnist-rotation.yaml
workers: null
out: runs/mnist-rotation
attack:
  methods: [random, random+, pgd]
  models: [smoothed, plain]
  starts: 100
