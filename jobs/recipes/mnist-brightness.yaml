# A row of docs/paper-table.md. `tss train mnist-four-way.yaml` writes its model.
model: {source: networks.py:wrapped_digits, weights: ../../runs/recipes/models/mnist-four-way.safetensors}
data: {source: mnist, every: 20}
threat: {brightness: 0.5}
noise: {brightness: 1}
out: ../../runs/recipes/mnist-brightness
