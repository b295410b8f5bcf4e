# A row of docs/paper-table.md. `tss train mnist-rotation-brightness.yaml` writes its model.
model: {source: networks.py:digits, weights: ../../runs/recipes/models/mnist-rotation-brightness.safetensors}
data: {source: mnist, every: 20}
threat: {rotation: 50}
noise: {pixel: 0.2}
out: ../../runs/recipes/mnist-rotation
