"""A module in memory as a file, which workers and later runs load as they do any other."""

import contextlib
import io
import sys

import cloudpickle
import torch
from torch import nn

from tss_ray.errors import InputError, one_line
from tss_ray.models.contents import Contents
from tss_ray.models.devices import copy_to
from tss_ray.models.library_modules import recorded_preprocessing

IDENTITY = "tss_ray.identity"  # the entry that stands for the code: a pickle's bytes differ from process to process
PREPROCESSING = "tss_ray.preprocessing"


def module_file_content(module: nn.Module, setting: str, is_normalised: bool) -> bytes:
    """Unless the job normalises it, the file also holds the preprocessing that the module records."""
    content = io.BytesIO()
    try:
        twin = copy_to(module, torch.device("cpu"))
        if isinstance(twin, torch.jit.ScriptModule):
            torch.jit.save(twin, content)
            return content.getvalue()
        contents = Contents(nn.Module.train(twin, False))
        entries = {"model": twin, IDENTITY: contents.digest}
        if not is_normalised and (recorded := recorded_preprocessing(twin)):
            entries[PREPROCESSING] = recorded
        with contextlib.ExitStack() as stack:
            # A worker may not have these, and they may be edited later.
            for name in (contents.users_modules & sys.modules.keys()) - cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(sys.modules[name])
                stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
            torch.save(entries, content, pickle_module=cloudpickle)
    except Exception as error:
        raise InputError(
            f"{setting}: the module cannot be sent to workers ({one_line(error, 200)}); build it in a FILE.py:FUNCTION"
        ) from error
    return content.getvalue()
