"""Runs each file in a folder as a user would, in a process that cannot import the product."""

import json
import pickle
import sys
from pathlib import Path

import numpy as np

sys.modules.update(dict.fromkeys(["tss_ray", "tss_kernels", "onnx", "onnxscript"]))


def open_onnx(path, seed):
    import onnxruntime

    onnxruntime.set_seed(seed)
    session = onnxruntime.InferenceSession(path)
    metadata = session.get_modelmeta().custom_metadata_map
    return lambda images: session.run(["shares"], {"images": images})[0], json.loads(metadata["tss"])


def open_pt2(path, seed):
    import torch

    module = torch.export.load(path, extra_files=(metadata := {"tss": ""})).module()
    torch.manual_seed(seed)
    return lambda images: module(torch.from_numpy(images)).numpy(), json.loads(metadata["tss"])


folder, results = Path(sys.argv[1]), {}
batches = dict(np.load(folder / "batches.npz"))
for path in [*folder.glob("*.onnx"), *folder.glob("*.pt2")]:
    run, metadata = (open_onnx if path.suffix == ".onnx" else open_pt2)(path, 1234567)
    results[path.name] = {name: run(images) for name, images in batches.items()} | {"metadata": metadata}
    if path.suffix == ".onnx":
        assert "torch" not in sys.modules
        results[path.name]["reseeded"] = open_onnx(path, 7654321)[0](batches["twins"])
(folder / "results.pickle").write_bytes(pickle.dumps(results))
