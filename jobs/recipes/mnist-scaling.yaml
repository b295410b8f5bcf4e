# A row of docs/paper-table.md. It shares its model, and the training of it, with the job that it extends.
extends: mnist-scaling-brightness.yaml
replace: [threat, noise]
threat: {scaling: 0.3}
noise: {pixel: 0.12}
tune: null
out: ../../runs/recipes/mnist-scaling
