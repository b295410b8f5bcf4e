# A row of docs/paper-table.md. `tss train mnist-scaling-brightness.yaml` writes its model.
model: {source: networks.py:digits, weights: ../../runs/recipes/models/mnist-scaling-brightness.safetensors}
data: {source: mnist, every: 20}
threat: {scaling: 0.3}
noise: {pixel: 0.12}
out: ../../runs/recipes/mnist-scaling
