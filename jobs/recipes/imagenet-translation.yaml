# A row of docs/paper-table.md. Nothing is trained.
extends: models/imagenet.yaml
threat: {translation: 100}
noise: {translation: 1000}
precision: bfloat16
out: ../../runs/recipes/imagenet-translation
