# Reflection padding, as the paper's text says, on the unsmoothed model (docs/paper-jobs.md).
extends: ../main/mnist-translation.yaml
model: ../../../runs/paper/models/mnist-translation-reflect.safetensors
threat: {padding: reflect}
train:
  noise: {translation: 10}
noise: null
out: ../../../runs/paper/variants/mnist-translation-reflect
