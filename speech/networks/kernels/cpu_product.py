"""The product of a few states with the recurrent weights, in the processor's widest vectors.

A library call for each frame would cost more than the product, and numba's vectoriser neither
keeps sums in registers this way nor uses bfloat16. So the inner loop is written in LLVM's terms.
Weights lie in panels of PANEL columns. An int32 holds two bfloat16 values, from neighbouring rows.
"""

from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, overload
from numpy import ndarray
from torch import Tensor
from torch.nn import functional

from speech.jit import compiled

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
HAS_BFLOAT16 = "+avx512bf16" in _FEATURES
# ROWS times _VECTORS sums, and their operands, must fit the 32 or 16 vector registers.
ROWS, (_LANES, _VECTORS) = 4, (16, 4) if "+avx512f" in _FEATURES else (8, 3)
PANEL = _LANES * _VECTORS


def in_panels(weight: Tensor, dtype: torch.dtype) -> Tensor:
    """(sets, inputs, outputs) -> (sets, panels, words, PANEL), padded with zeros"""
    _, inputs, outputs = weight.shape
    paired = dtype == torch.bfloat16 and weight.dtype == torch.float32 and HAS_BFLOAT16
    weight = weight.bfloat16() if paired else weight
    padded = functional.pad(weight, (0, -outputs % PANEL, 0, inputs % 2))
    panels = padded.unflatten(2, (-1, PANEL)).transpose(1, 2)
    if paired:
        return panels.unflatten(2, (-1, 2)).mT.contiguous().view(torch.int32)[..., 0]
    return panels.contiguous()


def as_array(tensor: Tensor) -> ndarray:
    """NumPy has no bfloat16, so those values travel as their bits."""
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def convert(source: ndarray, target: ndarray) -> None:
    """Copy a row, to or from bfloat16 where the types say so. Only compiled code calls this."""
    raise NotImplementedError


@overload(convert)
def _convert(source: Any, target: Any) -> Any:
    def copy(source: Any, target: Any) -> Any:
        for k in range(len(source)):
            target[k] = source[k]

    def widen(source: Any, target: Any) -> Any:
        bits = target.view(np.uint32)
        for k in range(len(source)):
            bits[k] = source[k] << 16

    def round_to_even(source: Any, target: Any) -> Any:
        bits, halves = source.view(np.uint32), target.view(np.uint16)
        for k in range(len(bits)):
            halves[k] = np.uint32(bits[k] + np.uint32(0x7FFF) + (bits[k] >> 16 & 1)) >> 16

    if source.dtype == target.dtype:
        return copy
    return widen if source.dtype == types.uint16 else round_to_even


def _multiply_add(builder: Any, total: Any, left: Any, right: Any) -> Any:
    if left.type == total.type:
        return builder.fadd(
            total, builder.fmul(left, right, flags=["contract"]), flags=["contract"]
        )
    # llvmlite has no bfloat type. LLVM converts this older signature when it reads the module.
    signature = ir.FunctionType(total.type, [total.type, left.type, right.type])
    name = "llvm.x86.avx512bf16.dpbf16ps.512"
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, name), [total, left, right]
    )


@intrinsic(prefer_literal=True)
def _tile(_: Any, rows: Any, left: Any, panel: Any, out: Any, column: Any) -> Any:
    """out[:rows, column : column + PANEL] = left[:rows] @ panel"""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        arrays = {}
        for kind, value, name in zip((left, panel, out), values[1:4], "lpo", strict=True):
            arrays[name] = kind, context.make_array(kind)(context, builder, value)
        words, sums = (ir.VectorType(context.get_data_type(a.dtype), _LANES) for a in (panel, out))

        def at(name: str, row: Any, index: Any, shift: int = 0) -> Any:
            index = builder.add(index, cgutils.intp_t(shift))
            return cgutils.get_item_pointer(context, builder, *arrays[name], [row, index])

        zero, first = cgutils.intp_t(0), ir.IntType(32)(0)
        own_rows = [cgutils.intp_t(row) for row in range(rows.literal_value)]
        totals = [
            [cgutils.alloca_once_value(builder, sums(None)) for _ in range(_VECTORS)]
            for _ in own_rows
        ]
        with cgutils.for_range(builder, builder.extract_value(arrays["p"][1].shape, 0)) as loop:
            places = (at("p", loop.index, zero, vector * _LANES) for vector in range(_VECTORS))
            weights = [
                builder.load(builder.bitcast(p, words.as_pointer()), align=4) for p in places
            ]
            for row, own in zip(own_rows, totals, strict=True):
                word = builder.insert_element(
                    words(None), builder.load(at("l", row, loop.index)), first
                )
                word = builder.shuffle_vector(word, word, ir.VectorType(first.type, _LANES)(None))
                for total, weight in zip(own, weights, strict=True):
                    builder.store(_multiply_add(builder, builder.load(total), word, weight), total)
        for row, own in zip(own_rows, totals, strict=True):
            for vector, total in enumerate(own):
                place = builder.bitcast(at("o", row, values[4], vector * _LANES), sums.as_pointer())
                builder.store(builder.load(total), place, align=4)

    return types.void(rows, left, panel, out, column), generate


@compiled()
def multiply(left: ndarray, panels: ndarray, rows: int, out: ndarray, reverse: bool) -> None:
    """out[:rows] = left[:rows] @ weight. Going in `reverse` every other time helps the cache."""
    for index in range(len(panels)):
        own = len(panels) - 1 - index if reverse else index
        for first in range(0, rows, ROWS):
            a, b, c, column = left[first:], panels[own], out[first:], own * PANEL
            if rows - first >= 4:
                _tile(4, a, b, c, column)
            elif rows - first == 3:
                _tile(3, a, b, c, column)
            elif rows - first == 2:
                _tile(2, a, b, c, column)
            else:
                _tile(1, a, b, c, column)
