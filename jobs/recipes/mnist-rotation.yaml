# A row of docs/paper-table.md. It shares its model, and the training of it, with the job that it extends.
extends: mnist-rotation-brightness.yaml
replace: [threat, noise]
threat: {rotation: 50}
noise: {pixel: 0.2}
tune: null
out: ../../runs/recipes/mnist-rotation
