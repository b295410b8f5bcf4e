# With a model trained for scaling alone, not for scaling and brightness (docs/paper-jobs.md).
extends: ../main/mnist-scaling.yaml
model: ../../../runs/paper/models/mnist-scaling.safetensors
train:
  threat: {scaling: 0.35}
  noise: null
out: ../../../runs/paper/variants/mnist-scaling-own-model
