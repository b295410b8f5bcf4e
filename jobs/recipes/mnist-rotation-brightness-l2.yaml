# A row of docs/paper-table.md. It shares its model, and the training of it, with the job that it extends.
extends: mnist-rotation-brightness.yaml
threat: {l2: 0.05}
tune: null
out: ../../runs/recipes/mnist-rotation-brightness-l2
