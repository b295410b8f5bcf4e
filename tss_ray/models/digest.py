"""What identifies a model, in every process and wherever its files are kept."""

import hashlib
from collections.abc import Iterator

import torch
from torch import nn


def all_tensors(module: nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    """More than the state_dict: unsaved buffers and plain tensor attributes decide outputs too."""
    for prefix, child in module.named_modules():
        held = vars(child) | dict(child.named_parameters(recurse=False)) | dict(child.named_buffers(recurse=False))
        for name, value in sorted(held.items()):
            if isinstance(value, torch.Tensor):
                yield f"{prefix}.{name}".lstrip("."), value


def model_digest(code: bytes, module: nn.Module) -> str:
    digest = hashlib.sha256(hashlib.sha256(code).digest())
    # The same code may build other layers from a settings file.
    digest.update(" ".join(type(layer).__name__ for layer in module.modules()).encode())
    for name, tensor in all_tensors(module):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}\n".encode())
        dense = tensor.dequantize() if tensor.is_quantized else tensor.detach().to_dense()
        digest.update(dense.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
