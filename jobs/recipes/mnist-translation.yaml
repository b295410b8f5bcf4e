# A row of docs/paper-table.md. `tss train mnist-four-way.yaml` writes its model.
model: {source: networks.py:wrapped_digits, weights: ../../runs/recipes/models/mnist-four-way.safetensors}
data: {source: mnist, every: 20}
threat: {translation: 8}
noise: {translation: 10}
out: ../../runs/recipes/mnist-translation
