"""The `torch.export` archive."""

import io
from typing import Any

import torch
from torch import fx, nn
from torch.export import Dim, ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils._pytree import tree_leaves

from tss_ray.commands.export.classifier_format import METADATA, ClassifierFormat, Runner
from tss_ray.commands.export.voting_step import VotingStep
from tss_ray.errors import InputError

_TORCH_NAMESPACES = ("aten", "prims", "higher_order")


class Pt2(ClassifierFormat):
    alternative = "deploy run.classifier() with this package"

    def convert(self, program: ExportedProgram) -> ExportedProgram:
        for node in _all_nodes(program):
            if getattr(node.target, "namespace", "aten") not in _TORCH_NAMESPACES:
                raise InputError(f"it calls {node.target}, which torch alone does not have")
        return program

    def serialise(self, graph: ExportedProgram, metadata: str = "") -> bytes:
        for node in _all_nodes(graph):
            node.meta.pop("stack_trace", None)  # it holds this machine's paths
        file = io.BytesIO()
        torch.export.save(graph, file, extra_files={METADATA: metadata})
        return file.getvalue()

    def assemble(
        self,
        preprocessor_graph: ExportedProgram,
        step_graph: ExportedProgram,
        step: VotingStep,
        classes: int,
        metadata: str,
    ) -> bytes:
        module = _VoteShares(preprocessor_graph, step_graph, step, classes)
        example, _ = preprocessor_graph.example_inputs
        program = torch.export.export(module, example, dynamic_shapes=[[Dim.DYNAMIC] * 4])
        return self.serialise(program, metadata)

    def load(self, file: bytes) -> Runner:
        module = torch.export.load(io.BytesIO(file)).module()
        return lambda *inputs: tree_leaves(module(*inputs))


class _VoteShares(nn.Module):
    """The whole classifier: one loop over every step of every image.

    The loop is the bare operator, which takes the weights as arguments. `torch.while_loop` would trace the step anew.
    """

    def __init__(
        self, preprocessor_graph: ExportedProgram, step_graph: ExportedProgram, step: VotingStep, classes: int
    ) -> None:
        super().__init__()
        self.preprocessor = preprocessor_graph.module()
        self.step = step_graph.graph_module
        self.steps_per_image = step.steps
        self.normals_per_step = max(step.normals_per_step, 1)
        self.classes = classes
        signature = step_graph.graph_signature
        self._tally_output = [output.kind for output in signature.output_specs].index(OutputKind.USER_OUTPUT)
        tensors = step_graph.state_dict | step_graph.constants
        names = [str(spec.target) for spec in signature.input_specs if spec.kind != InputKind.USER_INPUT]
        self.weights = nn.ParameterList(nn.Parameter(tensors[name].detach(), requires_grad=False) for name in names)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        images = self.preprocessor(images.detach())
        done = torch.zeros((), dtype=torch.int64)
        shares = images.new_zeros(images.shape[0], self.classes, dtype=torch.float64)
        _, shares = torch.ops.higher_order.while_loop(
            self._has_steps_left, self._take_step, (done, shares), (images, *self.weights)
        )
        return shares.float()

    def _has_steps_left(self, done: torch.Tensor, shares: torch.Tensor, *_: Any) -> torch.Tensor:
        return done < shares.shape[0] * self.steps_per_image

    def _take_step(
        self, done: torch.Tensor, shares: torch.Tensor, images: torch.Tensor, *weights: Any
    ) -> tuple[Any, ...]:
        row = (done // self.steps_per_image)[None]
        number = done % self.steps_per_image
        normals = torch.randn(self.normals_per_step, dtype=torch.float32)
        outputs = self.step(*weights, images.index_select(0, row), number, normals)
        return done + 1, shares.index_add(0, row, outputs[self._tally_output][None])


def _all_nodes(program: ExportedProgram) -> list[fx.Node]:
    """Lists a program's nodes, with those of the graphs inside it."""
    graphs = [module.graph for module in program.graph_module.modules() if isinstance(module, fx.GraphModule)]
    return [node for graph in graphs for node in graph.nodes]
