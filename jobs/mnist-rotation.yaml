# The job of docs/performance.md, on a recipe's model. `tss train` on this file makes that model.
extends: recipes/mnist-rotation.yaml
noise: {pixel: 0.12}
workers: 2
