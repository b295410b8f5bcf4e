"""The ONNX model. Its loops and its random numbers are added after torch's exporter and optimiser have run."""

import numpy as np
import onnx
import onnxruntime
import onnxscript
import torch
from onnx import compose, helper, parser
from torch.export import ExportedProgram

from tss_ray.commands.export.classifier_format import METADATA, ClassifierFormat, Runner
from tss_ray.commands.export.onnx_noise import key_graph, normals_graph, reference_normals
from tss_ray.commands.export.voting_step import VotingStep
from tss_ray.errors import InputError

_OPSET = 20
_MAX_WEIGHT_BYTES = 2**31 - 2**24  # a protobuf message holds 2 GB
_CHECKED_KEY = -(2**62) - 12345
_CHECKED_STEP = 3
_NORMAL_ERROR = 1e-3  # float32 rounds a uniform number near 1, whose radius is then near 0
_LOG_ONLY_FATAL = 4  # onnxruntime would print the errors that it raises

# The nodes with names in capitals stand for graphs of their own.
_SHARES = """
shares (float[batch, channels, height, width] images) => (float[batch, {classes}] shares) {{
    ready = PREPROCESSOR(images)
    sizes = Shape<end = 1>(images)
    count = Squeeze(sizes)
    steps = Constant<value = int64 {{{steps}}}>()
    first = Constant<value = int64[1] {{0}}>()
    width = Constant<value = int64[1] {{{classes}}}>()
    nothing = ConstantOfShape<value = double[1] {{0}}>(width)
    always = Constant<value = bool {{1}}>()
    totals = Loop(count, always) <body = each_image (int64 row, bool more) => (bool again, double[{classes}] total) {{
        again = Identity(more)
        rows = Unsqueeze(row, first)
        image = Gather(ready, rows)
        key = KEY()
        total = Loop(steps, always, nothing) <body = each_step (int64 number, bool going, double[{classes}] before)
            => (bool onwards, double[{classes}] after) {{
            onwards = Identity(going)
            normals = NORMALS(key, number)
            tally = STEP(image, number, normals)
            after = Add(before, tally)
        }}>
    }}>
    shares = Cast<to = 1>(totals)
}}
"""


class Onnx(ClassifierFormat):
    alternative = "export it as .pt2, or deploy run.classifier() with this package"

    def convert(self, program: ExportedProgram) -> onnx.ModelProto:
        values = (program.state_dict | program.constants).values()
        if sum(value.nbytes for value in values if isinstance(value, torch.Tensor)) > _MAX_WEIGHT_BYTES:
            raise InputError("its weights are over the 2 GB that one ONNX file holds")
        converted = torch.onnx.export(program, dynamo=True, opset_version=_OPSET, verbose=False)
        assert converted is not None
        for node in onnxscript.ir.traversal.RecursiveGraphIterator(converted.model.graph):
            node.metadata_props.clear()  # they hold this machine's paths
        return converted.model_proto

    def serialise(self, graph: onnx.ModelProto) -> bytes:
        return graph.SerializeToString()

    def assemble(
        self,
        preprocessor_graph: onnx.ModelProto,
        step_graph: onnx.ModelProto,
        step: VotingStep,
        classes: int,
        metadata: str,
    ) -> bytes:
        normals = self._checked_normals(max(step.normals_per_step, 1), step_graph)
        graph = parser.parse_graph(_SHARES.format(classes=classes, steps=step.steps))
        image_loop = _loop_body(graph)
        step_loop = _loop_body(image_loop)
        # From the inside out, since a splice copies the nodes of the graph that it changes.
        _splice(step_loop, "STEP", step_graph.graph)
        _splice(step_loop, "NORMALS", normals)
        _splice(image_loop, "KEY", key_graph())
        _splice(graph, "PREPROCESSOR", preprocessor_graph.graph)
        model = helper.make_model(
            graph,
            opset_imports=step_graph.opset_import,
            functions=step_graph.functions,
            ir_version=step_graph.ir_version,
        )
        model.producer_name = "tss-ray"
        helper.set_model_props(model, {METADATA: metadata})
        return self.serialise(model)

    def load(self, file: bytes) -> Runner:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _LOG_ONLY_FATAL
        options.intra_op_num_threads = torch.get_num_threads()
        session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])

        def run(*inputs: torch.Tensor) -> list[torch.Tensor]:
            feed = {spec.name: value.numpy() for spec, value in zip(session.get_inputs(), inputs, strict=True)}
            return [torch.from_numpy(np.asarray(output)) for output in session.run(None, feed)]

        return run

    def _checked_normals(self, count: int, like: onnx.ModelProto) -> onnx.GraphProto:
        """Returns the generator's graph, once it has given the right numbers under the opset of `like`."""
        graph = normals_graph(count)
        model = helper.make_model(graph, opset_imports=like.opset_import, ir_version=like.ir_version)
        generate = self.load(self.serialise(model))
        (drawn,) = generate(torch.tensor(_CHECKED_KEY), torch.tensor(_CHECKED_STEP))
        if not np.allclose(drawn, reference_normals(_CHECKED_KEY, _CHECKED_STEP, count), rtol=0, atol=_NORMAL_ERROR):
            raise InputError("this ONNX Runtime does not compute the export's random numbers correctly")
        return graph


def _loop_body(graph: onnx.GraphProto) -> onnx.GraphProto:
    return next(node for node in graph.node if node.op_type == "Loop").attribute[0].g


def _splice(graph: onnx.GraphProto, name: str, part: onnx.GraphProto) -> None:
    """Replaces the node called `name` with the nodes of `part`. Only the part's first output is used."""
    part = compose.add_prefix_graph(part, f"{name.lower()}/")
    position = [node.op_type for node in graph.node].index(name)
    call = graph.node[position]
    inputs = [
        helper.make_node("Identity", [argument], [parameter.name])
        for argument, parameter in zip(call.input, part.input, strict=True)
    ]
    output = helper.make_node("Identity", [part.output[0].name], call.output)
    nodes = [*graph.node[:position], *inputs, *part.node, output, *graph.node[position + 1 :]]
    del graph.node[:]
    graph.node.extend(nodes)
    graph.initializer.extend(part.initializer)
    graph.value_info.extend(part.input)
