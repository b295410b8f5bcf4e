# Reflection padding, as the paper's text says, on the unsmoothed model (docs/paper-jobs.md).
extends: ../main/imagenet-translation.yaml
model: ../../../runs/paper/models/imagenet-translation-reflect.safetensors
threat: {padding: reflect}
train:
  noise: {translation: 30}
noise: null
out: ../../../runs/paper/variants/imagenet-translation-reflect
