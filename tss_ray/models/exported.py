"""Models saved by `torch.export.save`."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import torch
from torch import fx, nn

from tss_ray.errors import InputError, one_line
from tss_ray.models.architecture_spec import ArchitectureSpec
from tss_ray.models.class_names import names_in_extra_files
from tss_ray.models.files import file_digest, untrusted
from tss_ray.models.loaded import InputForm
from tss_ray.models.network import Network
from tss_ray.models.outputs import parts_of
from tss_ray.stable_names import stable_name


@stable_name
class Exported(nn.Module):
    """An exported graph that behaves as other modules do: any batch size, any device, harmless mode switches."""

    def __init__(self, graph: fx.GraphModule, smallest_batch: int, largest_batch: int | None) -> None:
        super().__init__()
        self.graph = graph
        self.smallest_batch = smallest_batch
        self.largest_batch = largest_batch
        self.graph_device: torch.device | None = None
        for module in self.modules():
            module.training = False
            for name, value in list(vars(module).items()):
                if isinstance(value, torch.Tensor):  # as a buffer, a constant follows `.to(device)`
                    delattr(module, name)
                    module.register_buffer(name, value)

    def train(self, mode: bool = True) -> Self:
        return self

    def forward(self, images: torch.Tensor) -> Any:
        if images.device != self.graph_device:
            self._retarget(images.device)
        parts = images.split(self.largest_batch or len(images))
        output = _joined([self._run_padded(part) for part in parts], [len(part) for part in parts])
        if output is None:
            raise InputError("the exported model must return one tensor of logits, [batch, classes]")
        return output

    def _run_padded(self, images: torch.Tensor) -> Any:
        count = len(images)
        if count < self.smallest_batch:
            images = torch.cat([images, images.new_zeros(self.smallest_batch - count, *images.shape[1:])])
        return _by_image(self.graph(images.contiguous()), len(images))  # its views assume the layout that was traced

    def _retarget(self, device: torch.device) -> None:
        """Rewrites the device in the graph, which names the one that it was exported on wherever it makes a tensor."""

        def moved(value: Any) -> Any:
            return device if isinstance(value, torch.device) else value

        for part in _graphs(self.graph):
            for node in part.graph.nodes:
                node.args = tuple(map(moved, node.args))
                node.kwargs = {key: moved(value) for key, value in node.kwargs.items()}
            part.recompile()
        self.graph_device = device


def _by_image(output: Any, count: int) -> Any:
    """The output as a tensor or nested dicts of them. A part that has no row for each image becomes None."""
    if isinstance(output, torch.Tensor):
        return output if output.shape[:1] == (count,) else None
    return {key: _by_image(part, count) for key, part in parts_of(output).items()} or None


def _joined(outputs: list[Any], counts: list[int]) -> Any:
    """The outputs of several calls as those of one, without the padding."""
    if any(output is None for output in outputs):
        return None
    if isinstance(outputs[0], dict):
        return {key: _joined([output[key] for output in outputs], counts) for key in outputs[0]}
    return torch.cat([output[:count] for output, count in zip(outputs, counts, strict=True)])


def load_export(path: Path, trust: bool) -> Network:
    # Checking the archive for pickles would not do: torch also evaluates the shape rules in it as Python.
    if not trust:
        raise untrusted(path, "model.source", "is a torch.export archive, which holds pickles and Python")
    try:
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            program = torch.export.load(file)
            graph = program.module()
    except Exception as error:
        raise InputError(
            f"model.source: torch {torch.__version__} cannot load {path} ({one_line(error, 200)}); "
            "export it again, on the CPU, with this version"
        ) from error
    if any(_is_training_step(node) for part in _graphs(graph) for node in part.graph.nodes):
        raise InputError(
            f"model.source: {path} was exported in training mode, or draws random numbers; "
            "call model.eval() and export it again"
        )
    batch, channels, height, width = _input_shape(program, path)
    # An axis that may vary has a symbol for its length.
    size = (height, width) if isinstance(height, int) and isinstance(width, int) else None
    form = InputForm(channels if isinstance(channels, int) else None, size)
    return Network(
        Exported(graph, *_batch_limits(program, batch)),
        file_digest(path),
        ArchitectureSpec(kind="saved", name=path.name),
        form,
        stored_names=names_in_extra_files(path),
    )


def _graphs(module: nn.Module) -> Iterator[fx.GraphModule]:
    return (part for part in module.modules() if isinstance(part, fx.GraphModule))


def _is_training_step(node: fx.Node) -> bool:
    """Whether a node updates batch statistics or draws random numbers."""
    schema = getattr(node.target, "_schema", None)
    if schema is None:
        return False
    given = {argument.name: argument.default_value for argument in schema.arguments}
    given |= dict(zip(given, node.args, strict=False)) | dict(node.kwargs)
    training = given.get("train", given.get("training"))
    if "batch_norm" in schema.name:  # without running statistics, this may be instance norm
        return bool(training) and given.get("running_mean") is not None
    rate = given.get("p", given.get("dropout_p", given.get("dropout")))
    may_draw = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    return may_draw and training is not False and rate != 0


def _input_shape(program: torch.export.ExportedProgram, path: Path) -> torch.Size:
    names = program.graph_signature.user_inputs
    inputs = [node.meta.get("val") for node in program.graph.find_nodes(op="placeholder") if node.name in names]
    image = inputs[0] if len(names) == len(inputs) == 1 else None
    if not isinstance(image, torch.Tensor) or image.ndim != 4 or image.dtype != torch.float32:
        raise InputError(f"model.source: {path} must be exported with one float32 input, [batch, C, H, W]")
    return image.shape


def _batch_limits(program: torch.export.ExportedProgram, batch: int | torch.SymInt) -> tuple[int, int | None]:
    """The smallest and the largest batch that the program takes. None is no limit."""
    if isinstance(batch, int):
        return batch, batch
    allowed = program.range_constraints[batch.node.expr]
    smallest = max(int(allowed.lower), 1)
    if not batch.node.expr.is_Symbol:  # such as 4 × n, where not every size in the range is allowed
        size = len(program.example_inputs[0][0]) if program.example_inputs else smallest
        return size, size
    return smallest, int(allowed.upper) if allowed.upper.is_Integer else None
