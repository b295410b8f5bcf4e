"""The ONNX model. Its loops and its random numbers are added after torch's exporter and optimiser have run."""

import numpy as np
import onnx
import onnxruntime
import onnxscript
import torch
from onnx import compose, helper, parser
from torch.export import ExportedProgram

from tss_ray.commands.export.classifier_format import METADATA, Format, Runner
from tss_ray.commands.export.onnx_noise import key_graph, normals_graph, reference_normals
from tss_ray.commands.export.voting_step import Round
from tss_ray.errors import InputError

_OPSET = 20
_MOST_BYTES = 2**31 - 2**24  # of weights, in one protobuf message
_TRIAL_KEY, _TRIAL_ROUND = -(2**62) - 12345, 3
_NORMAL_ERROR = 1e-3  # float32 rounds a uniform number near 1, whose radius is then near 0
_FATAL = 4  # onnxruntime would print the errors that it raises

# The nodes with names in capitals stand for graphs of their own.
_SHARES = """
shares (float[batch, channels, height, width] images) => (float[batch, {classes}] shares) {{
    ready = PREPROCESSOR(images)
    sizes = Shape<end = 1>(images)
    count = Squeeze(sizes)
    rounds = Constant<value = int64 {{{rounds}}}>()
    first = Constant<value = int64[1] {{0}}>()
    width = Constant<value = int64[1] {{{classes}}}>()
    nothing = ConstantOfShape<value = double[1] {{0}}>(width)
    always = Constant<value = bool {{1}}>()
    totals = Loop(count, always) <body = each_image (int64 row, bool more) => (bool again, double[{classes}] total) {{
        again = Identity(more)
        rows = Unsqueeze(row, first)
        image = Gather(ready, rows)
        key = KEY()
        total = Loop(rounds, always, nothing) <body = each_round (int64 number, bool going, double[{classes}] before)
            => (bool onwards, double[{classes}] after) {{
            onwards = Identity(going)
            normals = NORMALS(key, number)
            tally = ROUND(image, number, normals)
            after = Add(before, tally)
        }}>
    }}>
    shares = Cast<to = 1>(totals)
}}
"""


class Onnx(Format):
    way_round = "export it as .pt2, or deploy run.classifier() with this package"

    def part(self, program: ExportedProgram) -> onnx.ModelProto:
        tensors = (program.state_dict | program.constants).values()
        if sum(each.nbytes for each in tensors if isinstance(each, torch.Tensor)) > _MOST_BYTES:
            raise InputError("its weights are over the 2 GB that one ONNX file holds")
        converted = torch.onnx.export(program, dynamo=True, opset_version=_OPSET, verbose=False)
        assert converted is not None
        # They hold the exporter's paths.
        for node in onnxscript.ir.traversal.RecursiveGraphIterator(converted.model.graph):
            node.metadata_props.clear()
        return converted.model_proto

    def saved(self, part: onnx.ModelProto) -> bytes:
        return part.SerializeToString()

    def joined(
        self, preprocessor: onnx.ModelProto, step: onnx.ModelProto, plan: Round, classes: int, metadata: str
    ) -> bytes:
        graph = parser.parse_graph(_SHARES.format(classes=classes, rounds=plan.rounds))
        _splice(_loop_body(_loop_body(graph)), "ROUND", step.graph)
        _splice(_loop_body(_loop_body(graph)), "NORMALS", self._checked_normals(max(plan.normals, 1), step))
        _splice(_loop_body(graph), "KEY", key_graph())
        _splice(graph, "PREPROCESSOR", preprocessor.graph)
        model = helper.make_model(
            graph, opset_imports=step.opset_import, functions=step.functions, ir_version=step.ir_version
        )
        model.producer_name = "tss-ray"
        helper.set_model_props(model, {METADATA: metadata})
        return self.saved(model)

    def _checked_normals(self, count: int, step: onnx.ModelProto) -> onnx.GraphProto:
        graph = normals_graph(count)
        model = helper.make_model(graph, opset_imports=step.opset_import, ir_version=step.ir_version)
        (drawn,) = self.loaded(self.saved(model))(torch.tensor(_TRIAL_KEY), torch.tensor(_TRIAL_ROUND))
        if not np.allclose(drawn, reference_normals(_TRIAL_KEY, _TRIAL_ROUND, count), rtol=0, atol=_NORMAL_ERROR):
            raise InputError("this ONNX Runtime does not compute the export's random numbers correctly")
        return graph

    def loaded(self, file: bytes) -> Runner:
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = _FATAL, torch.get_num_threads()
        session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])

        def run(*inputs: torch.Tensor) -> list[torch.Tensor]:
            given = {each.name: value.numpy() for each, value in zip(session.get_inputs(), inputs, strict=True)}
            return [torch.from_numpy(np.asarray(each)) for each in session.run(None, given)]

        return run


def _loop_body(graph: onnx.GraphProto) -> onnx.GraphProto:
    return next(node for node in graph.node if node.op_type == "Loop").attribute[0].g


def _splice(graph: onnx.GraphProto, name: str, part: onnx.GraphProto) -> None:
    """Puts the part, as far as its first output, in place of the node of that name."""
    part = compose.add_prefix_graph(part, f"{name.lower()}/")
    place, call = next((place, node) for place, node in enumerate(graph.node) if node.op_type == name)
    inputs = [helper.make_node("Identity", [a], [b.name]) for a, b in zip(call.input, part.input, strict=True)]
    output = helper.make_node("Identity", [part.output[0].name], call.output)
    nodes = [*graph.node[:place], *inputs, *part.node, output, *graph.node[place + 1 :]]
    del graph.node[:]
    graph.node.extend(nodes)
    graph.initializer.extend(part.initializer)
    graph.value_info.extend(part.input)
