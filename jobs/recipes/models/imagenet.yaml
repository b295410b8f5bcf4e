# What the ImageNet rows share. docs/paper-table.md says which images the two files hold.
model: timm:mobilenetv3_large_100.ra_in1k
data: {source: ../../../runs/recipes/imagenet-val/test.parquet, limit: 200, resize: 224}
max_samples: 600
