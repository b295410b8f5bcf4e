"""The digest of a model's code and tensors, which is the same in every process and wherever its files are kept.

Stored runs hold these digests, so the bytes that go into one must not change.
"""

import hashlib
from collections.abc import Iterator

import numpy as np
import torch
from torch import nn


def all_tensors(module: nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    """Each tensor of a module by name, with the unsaved buffers and plain attributes that a state_dict leaves out."""
    for prefix, layer in module.named_modules():
        parameters = dict(layer.named_parameters(recurse=False))
        buffers = dict(layer.named_buffers(recurse=False))
        for name, value in sorted((vars(layer) | parameters | buffers).items()):
            if isinstance(value, torch.Tensor):
                yield f"{prefix}.{name}".lstrip("."), value


def tensor_bytes(tensor: torch.Tensor) -> np.ndarray:
    """A tensor's values as bytes, whatever its device and layout."""
    dense = tensor.dequantize() if tensor.is_quantized else tensor.detach().to_dense()
    return dense.cpu().contiguous().flatten().view(torch.uint8).numpy()


def model_digest(code: bytes, module: nn.Module) -> str:
    """The digest of a module and of `code`, which stands for whatever built it."""
    digest = hashlib.sha256(hashlib.sha256(code).digest())
    # The same code may build other layers from a settings file.
    layer_types = [type(layer).__name__ for layer in module.modules()]
    digest.update(" ".join(layer_types).encode())
    for name, tensor in all_tensors(module):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}\n".encode())
        digest.update(tensor_bytes(tensor).data)
    return digest.hexdigest()
