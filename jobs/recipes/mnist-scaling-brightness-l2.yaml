# A row of docs/paper-table.md. `tss train mnist-scaling-brightness.yaml` writes its model.
model: {source: networks.py:digits, weights: ../../runs/recipes/models/mnist-scaling-brightness.safetensors}
data: {source: mnist, every: 20}
threat: {scaling: 0.5, brightness: 0.5, l2: 0.05}
noise: {pixel: 0.12, brightness: 4}
out: ../../runs/recipes/mnist-scaling-brightness-l2
