"""Standard normal numbers inside an ONNX graph.

ONNX Runtime's own generator has a cycle of 2³¹ numbers, which about 11,000 votes on a photo use up. So it gives each
image only a 64-bit key, and the noise comes from SplitMix64 (Steele, Lea and Flood, 2014), whose cycle is 2⁶⁴ and whose
n-th output depends on the key and n alone. Box and Muller's transform makes two normal numbers of each output.
"""

import math

import numpy as np
import onnx
from onnx import parser

_GOLDEN_GAMMA = 0x9E3779B97F4A7C15
_MIXING_STEPS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, None))  # a shift, then a multiplier
_KEY_PARTS = 4  # the runtime's floats, of 24 random bits each


def key_graph() -> onnx.GraphProto:
    """Draws a fresh key. Its one random node has no seed, so that each session takes its own."""
    lines = [
        f"uniform = RandomUniform<shape = [{_KEY_PARTS}], high = {2.0**24}>()",
        f"parts = Cast<to = {onnx.TensorProto.INT64}>(uniform)",
        _constant("key0", "int64", 0),
    ]
    for number in range(_KEY_PARTS):
        lines += [
            _constant(f"place{number}", "int64", number),
            f"part{number} = Gather(parts, place{number})",
            f"sum{number} = Add(key{number}, part{number})",
            *_mixed(f"sum{number}", f"key{number + 1}"),
        ]
    return _graph(f"fresh_key () => (int64 key{_KEY_PARTS})", lines)


def normals_graph(count: int) -> onnx.GraphProto:
    """Makes `count` numbers for one voting step. Steps with one key take consecutive stretches of its stream."""
    pairs = math.ceil(count / 2)
    lines = [
        _constant("one", "int64", 1),
        _constant("pairs", "int64", pairs),
        _constant("gamma", "int64", _as_signed(_GOLDEN_GAMMA)),
        "before = Mul(step, pairs)",
        "first = Add(before, one)",
        "after = Add(first, pairs)",
        "counters = Range(first, after, one)",
        "offsets = Mul(counters, gamma)",
        "states = Add(offsets, key)",
        *_mixed("states", "bits"),
        *_shifted_right("bits", 32, "high"),
        _constant("low_mask", "int64", 2**32 - 1),
        "low = BitwiseAnd(bits, low_mask)",
        *_box_muller("high", "low", "both"),
        "start = Constant<value = int64[1] {0}>()",
        f"end = Constant<value = int64[1] {{{count}}}>()",
        "normals = Slice(both, start, end)",
    ]
    return _graph(f"normals_of_a_step (int64 key, int64 step) => (float[{count}] normals)", lines)


def reference_normals(key: int, step: int, count: int) -> np.ndarray:
    """Computes what `normals_graph` must give. A runtime whose integers do not wrap around would differ."""
    pairs = math.ceil(count / 2)
    counters = np.arange(step * pairs + 1, (step + 1) * pairs + 1, dtype=np.uint64)
    bits = counters * np.uint64(_GOLDEN_GAMMA) + np.uint64(key % 2**64)
    for shift, multiplier in _MIXING_STEPS:
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(multiplier or 1)
    high, low = np.divmod(bits, np.uint64(2**32))
    radii = np.sqrt(-2 * np.log((high + 0.5) / 2**32))
    angles = low * (2 * np.pi / 2**32)
    return np.concatenate([radii * np.cos(angles), radii * np.sin(angles)])[:count]


def _mixed(source: str, result: str) -> list[str]:
    """SplitMix64's output function. Products are taken in int64, which every runtime has, and wrap around."""
    lines = []
    value = source
    for shift, multiplier in _MIXING_STEPS:
        step = f"{result}_{shift}"
        lines += _shifted_right(value, shift, f"{step}_shifted")
        lines.append(f"{step}_xor = BitwiseXor({value}, {step}_shifted)")
        value = f"{step}_xor"
        if multiplier:
            lines.append(_constant(f"{step}_multiplier", "int64", _as_signed(multiplier)))
            lines.append(f"{step}_product = Mul({value}, {step}_multiplier)")
            value = f"{step}_product"
    return [*lines, f"{result} = Identity({value})"]


def _shifted_right(source: str, bits: int, result: str) -> list[str]:
    """Shifts an int64 through uint64, since ONNX shifts only unsigned integers."""
    return [
        _constant(f"{result}_bits", "uint64", bits),
        f"{result}_unsigned = Cast<to = {onnx.TensorProto.UINT64}>({source})",
        f'{result}_moved = BitShift<direction = "RIGHT">({result}_unsigned, {result}_bits)',
        f"{result} = Cast<to = {onnx.TensorProto.INT64}>({result}_moved)",
    ]


def _box_muller(first: str, second: str, result: str) -> list[str]:
    """Turns two vectors of 32-bit integers into twice as many normal numbers. The tails reach 6.7 deviations."""
    return [
        _constant("half", "float", 0.5),
        _constant("unit", "float", 2.0**-32),
        _constant("minus_two", "float", -2.0),
        _constant("turn", "float", 2 * math.pi * 2.0**-32),
        f"first_float = Cast<to = {onnx.TensorProto.FLOAT}>({first})",
        "centred = Add(first_float, half)",
        "uniform = Mul(centred, unit)",
        "logarithm = Log(uniform)",
        "signed_square = Mul(logarithm, minus_two)",
        "square = Abs(signed_square)",  # a runtime's logarithm of 1 may be a hair over 0
        "radii = Sqrt(square)",
        f"second_float = Cast<to = {onnx.TensorProto.FLOAT}>({second})",
        "angles = Mul(second_float, turn)",
        "cosines = Cos(angles)",
        "sines = Sin(angles)",
        "across = Mul(radii, cosines)",
        "up = Mul(radii, sines)",
        f"{result} = Concat<axis = 0>(across, up)",
    ]


def _constant(name: str, kind: str, value: float) -> str:
    return f"{name} = Constant<value = {kind} {{{value!r}}}>()"


def _as_signed(value: int) -> int:
    return value - 2**64 if value >= 2**63 else value


def _graph(signature: str, lines: list[str]) -> onnx.GraphProto:
    return parser.parse_graph(signature + " {\n" + "\n".join(lines) + "\n}")
