"""A float32 matrix product computed in 16-bit integers, which AVX2 multiplies twice as fast.

Each row of either factor is scaled to a Euclidean norm of `_QUANTIZED_NORM`. So every value fits
int16 and, by the Cauchy-Schwarz inequality, every sum fits int32. Integer sums are exact, so a
row's result does not depend on the rest of its batch.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from epls.utility.numerics.jit import compile_kernel

_QUANTIZED_NORM = 32_000.0
_MIN_NORM = 1e-30
_define_intrinsic: Callable[[Any], Any] = intrinsic  # callers omit the first parameter
_TILE_ROWS, _TILE_COLUMNS = 4, 16  # a tile's sums fill 8 of the 16 vector registers
_BLOCK_ROWS = 32  # their quantized values and sums stay in the L2 cache


@compile_kernel(fastmath={"reassoc"}, error_model="numpy")
def _quantize_row(values: np.ndarray, integers: np.ndarray) -> np.float32:
    """Write `values` (n,) to the start of `integers`, and return the size of one integer step."""
    square_sum = np.float32(0)
    for index in range(len(values)):
        square_sum += values[index] * values[index]
    factor = np.float32(_QUANTIZED_NORM / (np.sqrt(square_sum) + _MIN_NORM))
    for index in range(len(values)):
        integers[index] = np.rint(values[index] * factor)
    return np.float32(1) / factor


def pack_weights(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Quantize `weights` (outputs, inputs), and return their panels and each output's step size.

    The panels are int16 (output tiles, input pairs, `_TILE_COLUMNS`, 2), padded with zeros.
    """
    tile_count, pair_count = -(-len(weights) // _TILE_COLUMNS), -(-weights.shape[1] // 2)
    integers = np.zeros((tile_count * _TILE_COLUMNS, 2 * pair_count), np.int16)
    steps = np.array([_quantize_row(row, integers[i]) for i, row in enumerate(weights)], np.float32)
    return integers.reshape(tile_count, _TILE_COLUMNS, pair_count, 2).swapaxes(1, 2), steps


@_define_intrinsic
def _multiply_tile(_: Any, inputs: Any, panel: Any, sums: Any, column: Any) -> Any:
    """Store the product of `inputs` (`_TILE_ROWS`, inputs) and a panel in `sums`, from `column`.

    This is LLVM IR, since Numba does not vectorise a loop into pairwise multiply-adds (`vpmaddwd`).
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        inputs, panel, sums = (
            context.make_array(array_type)(context, builder, array)
            for array_type, array in zip(signature.args, arguments[:3], strict=False)
        )
        input_size, output_size = (builder.extract_value(x.shape, 1) for x in (inputs, sums))
        int16, int32, index = ir.IntType(16), ir.IntType(32), input_size.type
        pairs_type, sums_type = (
            ir.VectorType(int16, 2 * _TILE_COLUMNS),
            ir.VectorType(int32, _TILE_COLUMNS),
        )

        def get_pointer(array: Any, row: Any, row_size: Any, offset: Any, value_type: Any) -> Any:
            position = builder.add(builder.mul(row, row_size), offset)
            return builder.bitcast(builder.gep(array.data, [position]), value_type.as_pointer())

        def select_lanes(vector: Any, lanes: Any) -> Any:
            return builder.shuffle_vector(vector, vector, sums_type(list(lanes)))

        def widen_pairs(pairs: Any) -> Any:
            return builder.sext(pairs, ir.VectorType(int32, pairs_type.count))

        totals = [cgutils.alloca_once_value(builder, sums_type(None)) for _ in range(_TILE_ROWS)]
        with cgutils.for_range_slice(builder, index(0), input_size, index(2)) as (offset, _):
            pointer = get_pointer(panel, offset, index(_TILE_COLUMNS), index(0), pairs_type)
            weights = widen_pairs(builder.load(pointer, align=2))
            for row, total in enumerate(totals):
                pointer = get_pointer(
                    inputs, index(row), input_size, offset, ir.VectorType(int32, 1)
                )
                pairs = select_lanes(builder.load(pointer, align=2), [0] * _TILE_COLUMNS)
                products = builder.mul(widen_pairs(builder.bitcast(pairs, pairs_type)), weights)
                even, odd = (select_lanes(products, range(x, pairs_type.count, 2)) for x in (0, 1))
                builder.store(builder.add(builder.load(total), builder.add(even, odd)), total)
        for row, total in enumerate(totals):
            pointer = get_pointer(sums, index(row), output_size, arguments[3], sums_type)
            builder.store(builder.load(total), pointer, align=4)

    return types.void(inputs, panel, sums, types.intp), generate_code


@compile_kernel()
def compute_quantized_product(
    inputs: np.ndarray, panels: np.ndarray, weight_steps: np.ndarray, bias: np.ndarray
) -> np.ndarray:
    """Return `inputs @ weights.T + bias`, given `pack_weights(weights)` in C order."""
    if (inputs.shape[1] + 1) // 2 != panels.shape[1]:
        raise ValueError("The number of input columns differs from that of the weights.")
    outputs = np.empty((len(inputs), len(bias)), np.float32)
    integers = np.zeros((_BLOCK_ROWS, 2 * panels.shape[1]), np.int16)
    sums = np.empty((_BLOCK_ROWS, len(panels) * _TILE_COLUMNS), np.int32)
    input_steps = np.empty(_BLOCK_ROWS, np.float32)
    for start in range(0, len(inputs), _BLOCK_ROWS):
        row_count = min(_BLOCK_ROWS, len(inputs) - start)
        for row in range(row_count):
            input_steps[row] = _quantize_row(inputs[start + row], integers[row])
        for tile in range(len(panels)):
            panel = panels[tile]
            for row in range(0, row_count, _TILE_ROWS):
                _multiply_tile(integers[row:], panel, sums[row:], tile * _TILE_COLUMNS)
        for row in range(row_count):
            row_outputs, row_sums, step = outputs[start + row], sums[row], input_steps[row]
            for column in range(len(bias)):
                product = np.float32(row_sums[column]) * step * weight_steps[column]
                row_outputs[column] = product + bias[column]
    return outputs
