"""An ONNX model, run by ONNX Runtime. It stays on the CPU and has no gradients."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from tss_ray.errors import InputError, one_line
from tss_ray.models.architecture_spec import ArchitectureSpec
from tss_ray.models.class_names import names_in_metadata
from tss_ray.models.files import damaged, first_bytes
from tss_ray.models.loaded import InputForm
from tss_ray.models.network import Network
from tss_ray.stable_names import stable_name

_CHANNELS = (1, 3, 4)


@stable_name
class OnnxModel(nn.Module):
    """An ONNX graph as a module. A `batch` of 0 means that the graph takes any batch size."""

    def __init__(self, content: bytes, batch: int, channels_last: bool) -> None:
        super().__init__()
        self.content = content
        self.batch = batch
        self.channels_last = channels_last

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "session"}

    @cached_property
    def session(self) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # a worker has one core
        options.log_severity_level = 4  # errors are raised, so they need not be logged
        return onnxruntime.InferenceSession(self.content, options, providers=["CPUExecutionProvider"])

    def forward(self, images: torch.Tensor) -> dict[str, torch.Tensor | None]:
        """Each output by its name. One that is no tensor of numbers with a row for each image is None."""
        if torch.compiler.is_exporting():
            raise InputError("torch cannot trace an ONNX model")
        inputs = images.permute(0, 2, 3, 1) if self.channels_last else images
        inputs = inputs.detach().float().cpu()
        size = self.batch or len(inputs)
        padding = inputs[-1:].expand(-len(inputs) % size, -1, -1, -1)
        batches = torch.cat([inputs, padding]).split(size)
        input_name = self.session.get_inputs()[0].name
        calls = [self.session.run(None, {input_name: batch.contiguous().numpy()}) for batch in batches]
        # A model may drop the batch's axis for one image. Beside other outputs, that could as well be a batch's total.
        may_lack_axis = self.batch == 1 or (size == 1 and len(calls[0]) == 1)
        outputs: dict[str, torch.Tensor | None] = {}
        for output, parts in zip(self.session.get_outputs(), zip(*calls, strict=True), strict=True):
            rows = _rows(parts, size, may_lack_axis)
            outputs[output.name] = None if rows is None else rows[: len(images)].to(images.device)
        return outputs


def _rows(parts: tuple[Any, ...], batch: int, may_lack_axis: bool) -> torch.Tensor | None:
    """One output of several calls, each with `batch` images, joined into a tensor with a row for each image."""
    if not all(isinstance(part, np.ndarray) and part.dtype.kind in "fiub" for part in parts):
        return None
    if all(part.shape[:1] == (batch,) for part in parts):
        return torch.from_numpy(np.concatenate(parts))
    if may_lack_axis and len({part.shape for part in parts}) == 1:
        return torch.from_numpy(np.stack(parts))
    return None


def _unzip_scores(model: Any) -> tuple[str, ...] | None:
    """Adds the scores as a tensor output where they come only as maps from class to score. Returns the class names."""
    import onnx

    maps = [node for node in model.graph.node if node.op_type == "ZipMap"]
    if len(maps) != 1:
        return None
    if not any(output.type.tensor_type.elem_type == onnx.TensorProto.FLOAT for output in model.graph.output):
        model.graph.output.append(onnx.helper.make_tensor_value_info(maps[0].input[0], onnx.TensorProto.FLOAT, None))
    classes = [label for attribute in maps[0].attribute for label in onnx.helper.get_attribute_value(attribute)]
    names = tuple(label.decode() if isinstance(label, bytes) else str(label) for label in classes)
    return None if classes == list(range(len(classes))) else names


def from_onnx(path: Path) -> Network:
    first_bytes(path, "model.source")
    try:
        import onnx
        import onnxruntime  # noqa: F401
    except ImportError as error:
        raise InputError(f"{path} needs tss-ray[onnx]: pip install onnx onnxruntime ({one_line(error)})") from None
    try:
        model = onnx.load(path)  # with the weights that lie in a file beside it
        map_keys = _unzip_scores(model)
        content = model.SerializeToString()
        inputs = OnnxModel(content, 0, False).session.get_inputs()
    except Exception as error:
        raise damaged(path, "model.source", error) from error
    batch, channels_last, form = _input_layout(inputs, path)
    names = names_in_metadata({entry.key: entry.value for entry in model.metadata_props}) or map_keys
    architecture = ArchitectureSpec(kind="saved", name=path.name)
    return Network(OnnxModel(content, batch, channels_last), content, architecture, form, stored_names=names)


def _input_layout(inputs: list[Any], path: Path) -> tuple[int, bool, InputForm]:
    """The graph's batch size (0 for any), whether it takes its channels last, and the form of its images."""
    if [(given.type, len(given.shape)) for given in inputs] != [("tensor(float)", 4)]:
        taken = ", ".join(f"{given.type} {given.shape}" for given in inputs)
        raise InputError(f"model.source: {path} must take one float32 batch of images, and takes {taken or 'nothing'}")
    batch, *sides = (side if isinstance(side, int) else 0 for side in inputs[0].shape)
    channels_last = sides[2] in _CHANNELS and sides[0] not in _CHANNELS
    if channels_last:
        height, width, channels = sides
    else:
        channels, height, width = sides
    return batch, channels_last, InputForm(channels or None, (height, width) if height and width else None)
