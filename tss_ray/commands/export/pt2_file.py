"""The `torch.export` archive."""

import io
from typing import Any

import torch
from torch import fx, nn
from torch.export import Dim, ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils._pytree import tree_leaves

from tss_ray.commands.export.classifier_format import METADATA, Format, Runner
from tss_ray.commands.export.voting_step import Round
from tss_ray.errors import InputError

_OWN_OPERATORS = ("aten", "prims", "higher_order")


class Pt2(Format):
    way_round = "deploy run.classifier() with this package"

    def part(self, program: ExportedProgram) -> ExportedProgram:
        for node in _nodes(program):
            if getattr(node.target, "namespace", "aten") not in _OWN_OPERATORS:
                raise InputError(f"it calls {node.target}, which torch alone does not have")
        return program

    def saved(self, part: ExportedProgram, metadata: str = "") -> bytes:
        for node in _nodes(part):
            node.meta.pop("stack_trace", None)  # it holds the exporter's paths
        torch.export.save(part, file := io.BytesIO(), extra_files={METADATA: metadata})
        return file.getvalue()

    def joined(
        self, preprocessor: ExportedProgram, step: ExportedProgram, plan: Round, classes: int, metadata: str
    ) -> bytes:
        module, (example, _) = _Shares(preprocessor, step, plan, classes), preprocessor.example_inputs
        return self.saved(torch.export.export(module, example, dynamic_shapes=[[Dim.DYNAMIC] * 4]), metadata)

    def loaded(self, file: bytes) -> Runner:
        module = torch.export.load(io.BytesIO(file)).module()
        return lambda *inputs: tree_leaves(module(*inputs))


class _Shares(nn.Module):
    """The loop is the bare operator, which takes the weights as arguments: `torch.while_loop` would trace anew."""

    def __init__(self, preprocessor: ExportedProgram, step: ExportedProgram, plan: Round, classes: int) -> None:
        super().__init__()
        self.preprocessor, self.step = preprocessor.module(), step.graph_module
        self.rounds, self.normals, self.classes = plan.rounds, plan.normals, classes
        signature, tensors = step.graph_signature, step.state_dict | step.constants
        self._tally = [each.kind for each in signature.output_specs].index(OutputKind.USER_OUTPUT)
        held = [tensors[str(each.target)] for each in signature.input_specs if each.kind != InputKind.USER_INPUT]
        self.weights = nn.ParameterList(nn.Parameter(each.detach(), requires_grad=False) for each in held)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        ready = self.preprocessor(images.detach())
        start = torch.zeros((), dtype=torch.int64), ready.new_zeros(ready.shape[0], self.classes, dtype=torch.float64)
        _, shares = torch.ops.higher_order.while_loop(self._goes_on, self._vote, start, (ready, *self.weights))
        return shares.float()

    def _goes_on(self, done: torch.Tensor, shares: torch.Tensor, *_: Any) -> torch.Tensor:
        return done < shares.shape[0] * self.rounds

    def _vote(self, done: torch.Tensor, shares: torch.Tensor, ready: torch.Tensor, *weights: Any) -> tuple[Any, ...]:
        row, normals = (done // self.rounds)[None], torch.randn(max(self.normals, 1), dtype=torch.float32)
        tally = self.step(*weights, ready.index_select(0, row), done % self.rounds, normals)[self._tally]
        return done + 1, shares.index_add(0, row, tally[None])


def _nodes(program: ExportedProgram) -> list[fx.Node]:
    graphs = [each.graph for each in program.graph_module.modules() if isinstance(each, fx.GraphModule)]
    return [node for graph in graphs for node in graph.nodes]
