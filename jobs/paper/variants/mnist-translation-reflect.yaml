# Reflection padding, as the paper's text says, on the unsmoothed model (docs/paper-jobs.md).
model: ../../../runs/paper/models/mnist-translation-reflect.safetensors
data: {source: mnist, every: 20}
threat: {translation: 8, padding: reflect}
train:
  architecture: mnist_43
  augment: noise
  noise: {translation: 10}
  consistency: 10
  epochs: 100
  batch_size: 400
  optimizer: sgd
  learning_rate: 0.01
  schedule: step
  step_epochs: 50
out: ../../../runs/paper/variants/mnist-translation-reflect
