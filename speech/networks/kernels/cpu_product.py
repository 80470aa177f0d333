"""Multiply a few states by the recurrent weights, with the processor's widest vector instructions.

This product is needed once for every frame, and is so small that calling a library would cost
more than the arithmetic. numba's vectoriser does not keep the sums in registers, and cannot use
bfloat16 instructions. So the inner loop is generated directly as LLVM instructions.

The weight matrix is cut into *panels* of PANEL_COLUMNS columns, each contiguous in memory. A *tile*
is the product of up to TILE_ROWS states with one panel, and its sums all stay in registers.

NumPy and numba have no bfloat16. A bfloat16 array is viewed as uint16. For the product, one int32
holds a pair of bfloat16 values: two neighbouring elements of a state, or of a column of weights.

A *vector* here is the content of one SIMD register, and a *lane* is one of its elements. To *emit*
an instruction is to append it to the generated code.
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

# The instruction sets that numba compiles for, as text such as "+avx2,-avx512f".
_, _, _CPU_FEATURES = cpu_target.target_context.codegen().magic_tuple()
_HAS_AVX512 = "+avx512f" in _CPU_FEATURES.split(",")
_HAS_BFLOAT16 = "+avx512bf16" in _CPU_FEATURES.split(",")

# A tile's TILE_ROWS * _VECTORS_PER_PANEL sums and their operands must fit the vector registers.
# There are 32 of those with AVX-512, and otherwise 16.
TILE_ROWS = 4
_VECTORS_PER_PANEL = 4 if _HAS_AVX512 else 3
_VECTOR_LANES = 16 if _HAS_AVX512 else 8
PANEL_COLUMNS = _VECTORS_PER_PANEL * _VECTOR_LANES


def arrange_in_panels(weight: Tensor, product_dtype: torch.dtype) -> Tensor:
    """Rearrange weights for `multiply_by_panels`, and pad them with zeros.

    (weight_sets, rows, columns) -> (weight_sets, panels, panel_rows, PANEL_COLUMNS). If the
    processor can multiply in bfloat16 and `product_dtype` asks for it, each panel row holds two
    rows of the weights.
    """
    _, row_count, column_count = weight.shape
    wants_bfloat16 = product_dtype == torch.bfloat16 and weight.dtype == torch.float32
    uses_bfloat16_pairs = wants_bfloat16 and _HAS_BFLOAT16
    if uses_bfloat16_pairs:
        weight = weight.bfloat16()
    missing_columns = -column_count % PANEL_COLUMNS
    missing_rows = row_count % 2  # Pairs need an even number of rows.
    padded = functional.pad(weight, (0, missing_columns, 0, missing_rows))
    panels = padded.unflatten(2, (-1, PANEL_COLUMNS)).transpose(1, 2)
    if not uses_bfloat16_pairs:
        return panels.contiguous()
    pairs = panels.unflatten(2, (-1, 2)).mT  # (weight_sets, panels, panel_rows, PANEL_COLUMNS, 2)
    return pairs.contiguous().view(torch.int32)[..., 0]  # Each pair becomes one int32.


def view_as_array(tensor: Tensor) -> ndarray:
    """Return a NumPy array that shares the memory of `tensor`. bfloat16 becomes uint16."""
    if tensor.dtype == torch.bfloat16:
        tensor = tensor.view(torch.uint16)
    return tensor.numpy()


def copy_row(source: ndarray, target: ndarray) -> None:
    """Copy `source` to the start of `target`, converting between float32 and bfloat16 if needed.

    It can be called only from compiled code, where numba replaces it by one of the loops below.
    """
    raise NotImplementedError


@overload(copy_row)
def _choose_copy_row(source: Any, target: Any) -> Any:
    """Return the implementation of `copy_row` for the numba types `source` and `target`."""

    def copy_unchanged(source: Any, target: Any) -> Any:
        for k in range(len(source)):
            target[k] = source[k]

    def copy_from_bfloat16(source: Any, target: Any) -> Any:
        # A bfloat16 is the upper 16 bits of a float32.
        target_bits = target.view(np.uint32)
        for k in range(len(source)):
            target_bits[k] = source[k] << 16

    def copy_to_bfloat16(source: Any, target: Any) -> Any:
        source_bits = source.view(np.uint32)
        target_bits = target.view(np.uint16)
        for k in range(len(source_bits)):
            # This rounds to the nearest bfloat16, and a tie to the even one.
            lowest_kept_bit = (source_bits[k] >> 16) & 1
            rounded = np.uint32(source_bits[k] + np.uint32(0x7FFF) + lowest_kept_bit)
            target_bits[k] = rounded >> 16

    if source.dtype == target.dtype:
        return copy_unchanged
    return copy_from_bfloat16 if source.dtype == types.uint16 else copy_to_bfloat16


@compiled()
def multiply_by_panels(
    left: ndarray, panels: ndarray, row_count: int, out: ndarray, reverse: bool
) -> None:
    """Compute `out[:row_count] = left[:row_count] @ weight`, for a weight arranged in `panels`.

    `panels` is (panels, panel_rows, PANEL_COLUMNS), `left` is (rows, panel_rows), and `out` is
    (rows, panels * PANEL_COLUMNS).

    `reverse` visits the panels from last to first. Callers alternate it, so that a call begins
    with the panels that the call before it left in the cache.
    """
    for position in range(len(panels)):
        panel_index = len(panels) - 1 - position if reverse else position
        panel = panels[panel_index]
        first_column = panel_index * PANEL_COLUMNS
        for first_row in range(0, row_count, TILE_ROWS):
            tile_left = left[first_row:]
            tile_out = out[first_row:]
            # The code of a tile is generated for its number of rows, which must be a literal.
            remaining_rows = row_count - first_row
            if remaining_rows >= 4:
                _multiply_tile(4, tile_left, panel, tile_out, first_column)
            elif remaining_rows == 3:
                _multiply_tile(3, tile_left, panel, tile_out, first_column)
            elif remaining_rows == 2:
                _multiply_tile(2, tile_left, panel, tile_out, first_column)
            else:
                _multiply_tile(1, tile_left, panel, tile_out, first_column)


@intrinsic(prefer_literal=True)
def _multiply_tile(
    _typing_context: Any, rows: Any, left: Any, panel: Any, out: Any, first_column: Any
) -> Any:
    """Compute `out[:rows, first_column : first_column + PANEL_COLUMNS] = left[:rows] @ panel`.

    numba calls this while it compiles, with the types of the arguments. The Python loops below
    also run then, so they are unrolled. Only `for_range` is a loop in the generated code.
    """
    row_count = rows.literal_value

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _, left_value, panel_value, out_value, first_column_value = arguments
        left_matrix = _LLVMMatrix(context, builder, left, left_value)
        panel_matrix = _LLVMMatrix(context, builder, panel, panel_value)
        out_matrix = _LLVMMatrix(context, builder, out, out_value)
        vector_offsets = [
            cgutils.intp_t(offset) for offset in range(0, PANEL_COLUMNS, _VECTOR_LANES)
        ]

        # sums[row] has a variable for each vector of that row. LLVM keeps them in registers.
        zeros = out_matrix.vector_type(None)  # In llvmlite, a constant of None is all zeros.
        sums = []
        for _ in range(row_count):
            sums.append([cgutils.alloca_once_value(builder, zeros) for _ in vector_offsets])

        with cgutils.for_range(builder, panel_matrix.count_rows()) as loop:
            weights = [panel_matrix.load_vector(loop.index, offset) for offset in vector_offsets]
            for row in range(row_count):
                left_element = left_matrix.load_into_all_lanes(cgutils.intp_t(row), loop.index)
                for variable, weight in zip(sums[row], weights, strict=True):
                    new_sum = _emit_multiply_add(
                        builder, builder.load(variable), left_element, weight
                    )
                    builder.store(new_sum, variable)

        for row in range(row_count):
            for variable, offset in zip(sums[row], vector_offsets, strict=True):
                column = builder.add(first_column_value, offset)
                out_matrix.store_vector(cgutils.intp_t(row), column, builder.load(variable))

    return types.void(rows, left, panel, out, first_column), generate_code


class _LLVMMatrix:
    """Emits the instructions that read and write a 2-D array. Indices are LLVM values."""

    _ALIGNMENT_BYTES = 4  # A vector may start at any element.

    def __init__(self, context: Any, builder: Any, array_type: Any, value: Any) -> None:
        self._context = context
        self._builder = builder
        self._array_type = array_type
        self._array = context.make_array(array_type)(context, builder, value)
        self.vector_type = ir.VectorType(context.get_data_type(array_type.dtype), _VECTOR_LANES)

    def count_rows(self) -> Any:
        return self._builder.extract_value(self._array.shape, 0)

    def load_vector(self, row: Any, first_column: Any) -> Any:
        pointer = self._point_to_vector(row, first_column)
        return self._builder.load(pointer, align=self._ALIGNMENT_BYTES)

    def store_vector(self, row: Any, first_column: Any, vector: Any) -> None:
        pointer = self._point_to_vector(row, first_column)
        self._builder.store(vector, pointer, align=self._ALIGNMENT_BYTES)

    def load_into_all_lanes(self, row: Any, column: Any) -> Any:
        """Return a vector that has the element at `row`, `column` in every lane."""
        index_type = ir.IntType(32)
        element = self._builder.load(self._point_to_element(row, column))
        vector = self._builder.insert_element(self.vector_type(None), element, index_type(0))
        source_lanes = ir.VectorType(index_type, _VECTOR_LANES)(None)  # All are lane 0.
        return self._builder.shuffle_vector(vector, vector, source_lanes)

    def _point_to_element(self, row: Any, column: Any) -> Any:
        return cgutils.get_item_pointer(
            self._context, self._builder, self._array_type, self._array, [row, column]
        )

    def _point_to_vector(self, row: Any, first_column: Any) -> Any:
        pointer = self._point_to_element(row, first_column)
        return self._builder.bitcast(pointer, self.vector_type.as_pointer())


def _emit_multiply_add(builder: Any, total: Any, left: Any, right: Any) -> Any:
    """Emit `total + left * right` for vectors of floats, or of pairs of bfloat16 values."""
    if left.type == total.type:  # They are floats. Pairs of bfloat16 would be int32.
        # The flag lets LLVM fuse the two instructions into one.
        product = builder.fmul(left, right, flags=["contract"])
        return builder.fadd(total, product, flags=["contract"])
    # llvmlite has no bfloat16 type. LLVM accepts this older signature with int32, and converts it.
    signature = ir.FunctionType(total.type, [total.type, left.type, right.type])
    dot_product = cgutils.get_or_insert_function(
        builder.module, signature, "llvm.x86.avx512bf16.dpbf16ps.512"
    )
    return builder.call(dot_product, [total, left, right])
