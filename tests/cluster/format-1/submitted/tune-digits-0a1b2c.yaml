command: tune
format: 1
include: []
job:
  data: {source: mnist-5k}
  model: {source: 's3://bucket/digits.safetensors'}
  noise: {pixel: 0.12}
  out: s3://bucket/runs/digits
  threat: {rotation: 10}
