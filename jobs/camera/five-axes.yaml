extends: base.yaml
model: timm:vit_tiny_patch16_224.augreg_in21k_ft_in1k
data: {limit: 50}
threat: {geometry: camera, rotation: 5, scaling: 5%, shift: 1%, contrast: 10%}
noise: {rotation: 5, scaling: 0.05, shift: 0.02, contrast: 0.15, pixel: 0.016}
out: ../../runs/camera/five-axes
