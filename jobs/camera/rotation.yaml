extends: base.yaml
data: {limit: 200}
threat: {geometry: camera, rotation: 30}
noise: {rotation: 6, pixel: 0.015}
out: ../../runs/camera/rotation
