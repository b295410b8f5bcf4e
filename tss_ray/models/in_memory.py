"""A module in memory as a file, which workers and later runs load as they do any other."""

import inspect
import io
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch
from torch import nn

from tss_ray.errors import InputError, one_line
from tss_ray.models import pickling
from tss_ray.models.devices import copy_to
from tss_ray.models.library_modules import recorded_preprocessing
from tss_ray.models.pickling import pickle_digest

# The file's entries, beside "model".
PREPROCESSING = "tss_ray.preprocessing"
_DIGEST = "tss_ray.digest"  # stands for the code, because the file's own bytes differ from process to process
_FORMAT_1_DIGEST = "tss_ray.identity"  # the same in earlier files, made in a way that is not repeated today


def module_file_content(module: nn.Module, setting: str, is_normalised: bool) -> bytes:
    """The file for a module. Unless the job normalises the module, it also holds the preprocessing that it records."""
    content = io.BytesIO()
    try:
        copied = copy_to(module, torch.device("cpu"))
        if isinstance(copied, torch.jit.ScriptModule):
            torch.jit.save(copied, content)
        else:
            torch.save(_entries(copied, is_normalised), content, pickle_module=pickling)
    except Exception as error:
        raise InputError(
            f"{setting}: the module cannot be sent to workers ({one_line(error, 200)}); build it in a FILE.py:FUNCTION"
        ) from error
    return content.getvalue()


def stored_digest(entries: Mapping[str, Any]) -> str | None:
    """The digest among a file's entries, if the file is the copy of a module in memory."""
    return entries.get(_DIGEST) or entries.get(_FORMAT_1_DIGEST)


def is_format_1_copy_of(stored: bytes, content: bytes) -> bool:
    """Whether `stored` is a file in the earlier format that holds the same module as the new file `content`.

    Runs of that time know the module by the digest in their copy. A job that finds such a copy uses it, and so resumes.
    """
    if _FORMAT_1_DIGEST.encode() not in stored:
        return False
    try:
        earlier = torch.load(io.BytesIO(stored), weights_only=False)
        today = torch.load(io.BytesIO(content), weights_only=False)
        is_same_module = pickle_digest(earlier["model"]) == pickle_digest(today["model"])
    except Exception:  # one that cannot be compared is another module
        return False
    return is_same_module and earlier.get(PREPROCESSING) == today.get(PREPROCESSING)


def _entries(module: nn.Module, is_normalised: bool) -> dict[str, Any]:
    nn.Module.train(module, False)
    _clear_cached_properties(module)
    entries = {"model": module, _DIGEST: pickle_digest(module)}
    preprocessing = None if is_normalised else recorded_preprocessing(module)
    if preprocessing:
        entries[PREPROCESSING] = preprocessing
    return entries


def _clear_cached_properties(module: nn.Module) -> None:
    """Makes a used module equal to a fresh one. A cached value stays if computing it again would give another."""
    redundant = []
    for layer in module.modules():
        for name, value in list(vars(layer).items()):
            attribute = inspect.getattr_static(type(layer), name, None)
            if isinstance(attribute, cached_property) and pickle_digest(attribute.func(layer)) == pickle_digest(value):
                redundant.append((layer, name))
    for layer, name in redundant:  # only now, because computing one may fill another
        delattr(layer, name)
