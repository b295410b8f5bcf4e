# Reflection padding, as the paper's text says, on the unsmoothed model (docs/paper-jobs.md).
extends: ../main/cifar10-translation.yaml
model: ../../../runs/paper/models/cifar10-translation-reflect.safetensors
threat: {padding: reflect}
train:
  noise: {translation: 15}
noise: null
out: ../../../runs/paper/variants/cifar10-translation-reflect
