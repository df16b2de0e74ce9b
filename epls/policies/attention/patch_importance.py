"""Compiled self-attention patch importance, for a batch in which each frame has its own weights.

Game frames have large uniform areas, so identical patches are deduplicated and weighted by their
count. This also gives them exactly equal importance, regardless of rounding.
"""

import numpy as np

from epls.utility.numerics.jit import compile_kernel

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_float32 = np.float32


@compile_kernel()
def compute_importances(
    frames: np.ndarray, projections: np.ndarray, patch_size: int, stride: int
) -> np.ndarray:
    """Return the column sums of each frame's attention matrix, shaped (frames, rows, columns).

    `projections` is (frames, 2 * query_size, 3 * patch_size**2 + 1): the query rows, then the key
    rows, with the bias in the last column.
    """
    frame_count, height, width, _ = frames.shape
    rows, columns = (height - patch_size) // stride + 1, (width - patch_size) // stride + 1
    importances = np.empty((frame_count, rows * columns), _float32)
    for env_index in range(frame_count):
        pixel_rows = frames[env_index].reshape(height, 3 * width)
        unique_indices, first_indices, counts = _deduplicate_patches(
            _hash_patches(pixel_rows, rows, columns, patch_size, stride)
        )
        patches = np.ones((len(first_indices), 3 * patch_size * patch_size + 1), _float32)
        for unique_index, patch_index in enumerate(first_indices):
            top, left = patch_index // columns * stride, 3 * (patch_index % columns * stride)
            for row_offset in range(patch_size):
                pixel_row, destination = (
                    pixel_rows[top + row_offset, left:],
                    patches[unique_index, 3 * patch_size * row_offset :],
                )
                for offset in range(np.uint64(3 * patch_size)):
                    destination[offset] = _float32(pixel_row[offset]) * _float32(1 / 255)
        projected = projections[env_index] @ patches.T
        queries, keys = projected[: len(projected) // 2], projected[len(projected) // 2 :]
        importances[env_index] = _sum_attention(
            queries.T.copy() / _float32(np.sqrt(3 * patch_size * patch_size)), keys, counts
        )[unique_indices]
    return importances.reshape(frame_count, rows, columns)


@compile_kernel()
def _hash_patches(
    pixel_rows: np.ndarray, rows: int, columns: int, patch_size: int, stride: int
) -> np.ndarray:
    """Return a 64-bit hash of each patch, shaped (rows * columns,)."""
    strip_hashes, hashes = (
        np.empty(pixel_rows.shape[1], np.uint64),
        np.zeros((rows, columns), np.uint64),
    )
    for row in range(rows):
        strip_hashes[:] = 0
        for pixel_row in pixel_rows[row * stride : row * stride + patch_size]:
            for offset in range(np.uint64(len(pixel_row))):
                strip_hashes[offset] = strip_hashes[offset] * np.uint64(257) + pixel_row[offset]
        for offset in range(3 * patch_size):
            for column in range(columns):
                mixed = (
                    hashes[row, column] ^ strip_hashes[np.uint64(3 * stride * column + offset)]
                ) * _HASH_MULTIPLIER
                hashes[row, column] = mixed ^ (mixed >> np.uint64(32))
    return hashes.ravel()


@compile_kernel()
def _deduplicate_patches(hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each patch's unique index, and each unique patch's first occurrence and count."""
    table = np.full(4 * len(hashes), -1)
    unique_indices, first_indices, unique_count = (
        np.empty(len(hashes), np.int64),
        np.empty(len(hashes), np.int64),
        0,
    )
    counts = np.zeros(len(hashes), _float32)
    for patch_index, patch_hash in enumerate(hashes):
        slot = np.int64(patch_hash % np.uint64(len(table)))
        while table[slot] >= 0 and hashes[first_indices[table[slot]]] != patch_hash:
            slot = (slot + 1) % len(table)
        if table[slot] < 0:
            table[slot], first_indices[unique_count], unique_count = (
                unique_count,
                patch_index,
                unique_count + 1,
            )
        unique_indices[patch_index] = table[slot]
        counts[table[slot]] += 1
    return unique_indices, first_indices[:unique_count], counts[:unique_count]


@compile_kernel(fastmath=True, error_model="numpy")
def _sum_attention(queries: np.ndarray, keys: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the attention received by each unique patch, with `counts` as multiplicities."""
    unique_count = np.uint64(len(counts))
    importances, all_logits, scale_bits = (
        np.zeros(unique_count, _float32),
        queries @ keys,
        np.empty(unique_count, np.int32),
    )
    scales = scale_bits.view(_float32)
    for query_index in range(unique_count):
        logits = all_logits[query_index]
        max_logit, total = _compute_max(logits), _float32(0)
        # exp(x) = 2**exponent * Taylor series of the remainder; libm's exp does not vectorize.
        for key_index in range(unique_count):
            x = max(logits[key_index] - max_logit, _float32(-40))
            exponent = np.floor(x * _float32(1.442695041) + _float32(0.5))
            x -= exponent * _float32(0.693147181)
            high_order_terms = _float32(1 / 6) + x * (
                _float32(1 / 24) + x * (_float32(1 / 120) + x * _float32(1 / 720))
            )
            logits[key_index] = _float32(1) + x * (
                _float32(1) + x * (_float32(1 / 2) + x * high_order_terms)
            )
            scale_bits[key_index] = np.int32((exponent + _float32(127)) * _float32(1 << 23))
        for key_index in range(unique_count):
            logits[key_index] *= scales[key_index]
            total += logits[key_index] * counts[key_index]
        query_weight = counts[query_index] / total
        for key_index in range(unique_count):
            importances[key_index] += query_weight * logits[key_index]
    return importances


@compile_kernel(inline="always")
def _compute_max(values: np.ndarray) -> np.float32:
    """Return the maximum by comparing bit patterns as integers, which the compiler vectorizes."""
    bits, max_bits = values.view(np.int32), np.int32(-(2**31))
    for index in range(np.uint64(len(bits))):
        max_bits = max(max_bits, np.int32(bits[index] ^ ((bits[index] >> 31) & 0x7FFFFFFF)))
    return np.int32(max_bits ^ ((max_bits >> 31) & 0x7FFFFFFF)).view(np.float32)
