"""Vectors of LANES float32 values for Numba, whose own loops cannot keep a row of running sums in registers.

They are LLVM's portable vectors, which it maps to the registers of any CPU. An index counts values from the start of a
contiguous float32 array, and no bounds are checked.

Numba's cache does not watch this file. After changing it, touch cpu.py.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from tss_kernels.ops.gaussian_view.accuracy import LANES

_WIDEST_STRIP = 15  # in vectors. AVX2 has 16 registers, and the weight takes one.
_LLVM_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_LLVM_ZEROS = ir.Constant(_LLVM_VECTOR, None)
_LLVM_LANE = ir.IntType(32)


class _VectorType(types.Type):
    """Numba's name for `_LLVM_VECTOR`."""


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: _VectorType) -> None:
        super().__init__(manager, numba_type, _LLVM_VECTOR)


_VECTOR = _VectorType("Vector")
_VALUES = types.Array(types.float32, 1, "C")


@intrinsic
def broadcast(_: Any, value: Any) -> tuple:
    """The value, rounded to float32, in every lane."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: tuple) -> ir.Value:
        return _broadcast(builder, *arguments)

    return _VECTOR(types.float32), generate


@intrinsic
def load(_: Any, array: Any, index: Any) -> tuple:
    """The vector that begins at `index`."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: tuple) -> ir.Value:
        return builder.load(_vector_at(builder, _address(context, builder, *arguments)), align=4)

    return _VECTOR(_VALUES, types.intp), generate


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> tuple:
    """Write the vector into the array, beginning at `index`."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: tuple) -> None:
        builder.store(arguments[2], _vector_at(builder, _address(context, builder, *arguments[:2])), align=4)

    return types.void(_VALUES, types.intp, _VECTOR), generate


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, total: Any) -> tuple:
    """left · right + total, fused where the CPU can."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: tuple) -> ir.Value:
        return _multiply_add(builder, *arguments)

    return _VECTOR(_VECTOR, _VECTOR, _VECTOR), generate


@intrinsic
def reverse(_: Any, vector: Any) -> tuple:
    """The lanes in the opposite order."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: tuple) -> ir.Value:
        return _pick(builder, arguments[0], list(reversed(range(LANES))))

    return _VECTOR(_VECTOR), generate


@intrinsic
def pairwise_sum(_: Any, vector: Any) -> tuple:
    """The sum of the lanes, found by adding one half to the other until one lane is left."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: tuple) -> ir.Value:
        (sums,) = arguments
        while sums.type.count > 1:
            lanes = list(range(sums.type.count))
            half = len(lanes) // 2
            sums = builder.fadd(_pick(builder, sums, lanes[:half]), _pick(builder, sums, lanes[half:]))
        return builder.extract_element(sums, _LLVM_LANE(0))

    return types.float32(_VECTOR), generate


@intrinsic
def sum_rows(
    _: Any, array: Any, index: Any, stride: Any, width: Any, weights: Any, at: Any, rows: Any, out: Any
) -> tuple:
    """The weighted sum of rows that are `width` vectors wide:

        out[j] = Σ_k weights[at + k] · array[index + k · stride + j], for each j < width · LANES.

    The columns are taken in strips. Each width of strip has its own loop, so that its running sums stay in registers.
    """

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: tuple) -> None:
        array, index, stride, width, weights, at, rows, out = arguments
        whole = width.type
        first_weight = _address(context, builder, weights, at)
        with cgutils.for_range_slice(builder, whole(0), width, whole(_WIDEST_STRIP)) as (done, _):
            column = builder.mul(done, whole(LANES))
            first_row = _address(context, builder, array, builder.add(index, column))
            target = _address(context, builder, out, column)
            end = builder.append_basic_block("end")
            strips = {count: builder.append_basic_block(f"strip{count}") for count in range(1, _WIDEST_STRIP + 1)}
            switch = builder.switch(builder.sub(width, done), strips[_WIDEST_STRIP])
            for count, strip in strips.items():
                switch.add_case(whole(count), strip)
                builder.position_at_end(strip)
                _sum_strip(builder, count, first_row, stride, first_weight, rows, target)
                builder.branch(end)
            builder.position_at_end(end)

    intp = types.intp
    return types.void(_VALUES, intp, intp, intp, _VALUES, intp, intp, _VALUES), generate


def _sum_strip(
    builder: ir.IRBuilder,
    width: int,
    first_row: ir.Value,
    stride: ir.Value,
    first_weight: ir.Value,
    rows: ir.Value,
    target: ir.Value,
) -> None:
    totals = [cgutils.alloca_once_value(builder, _LLVM_ZEROS) for _ in range(width)]
    with cgutils.for_range(builder, rows) as loop:
        row = builder.gep(first_row, [builder.mul(loop.index, stride)])
        weight = _broadcast(builder, builder.load(builder.gep(first_weight, [loop.index])))
        for k, total in enumerate(totals):
            values = builder.load(_vector_at(builder, row, k), align=4)
            builder.store(_multiply_add(builder, values, weight, builder.load(total)), total)
    for k, total in enumerate(totals):
        builder.store(builder.load(total), _vector_at(builder, target, k), align=4)


def _address(context: Any, builder: ir.IRBuilder, array: ir.Value, index: ir.Value) -> ir.Value:
    return builder.gep(context.make_array(_VALUES)(context, builder, array).data, [index])


def _vector_at(builder: ir.IRBuilder, address: ir.Value, skipped: int = 0) -> ir.Value:
    """A pointer to the vector that lies `skipped` vectors after the address."""
    return builder.bitcast(builder.gep(address, [_LLVM_LANE(skipped * LANES)]), _LLVM_VECTOR.as_pointer())


def _multiply_add(builder: ir.IRBuilder, left: ir.Value, right: ir.Value, total: ir.Value) -> ir.Value:
    function_type = ir.FunctionType(_LLVM_VECTOR, [_LLVM_VECTOR] * 3)
    function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.fmuladd.v{LANES}f32")
    return builder.call(function, [left, right, total])


def _broadcast(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    return _pick(builder, builder.insert_element(_LLVM_ZEROS, value, _LLVM_LANE(0)), [0] * LANES)


def _pick(builder: ir.IRBuilder, vector: ir.Value, lanes: list[int]) -> ir.Value:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_LLVM_LANE, len(lanes)), lanes))
