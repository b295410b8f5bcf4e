extends: base.yaml
data: {limit: 200}
threat: {geometry: camera, scaling: 30%}
noise: {scaling: 0.08, pixel: 0.03, view_blur: 0.8}
out: ../../runs/camera/scaling
