"""BoxWorld's state layout and puzzle generator. A tile is a colour index plus a role offset."""

import numpy as np

from epls.environment.multi_agent import sample_below, sample_permutation
from epls.utility.numerics.jit import compile_kernel

ROW, COLUMN, GEM_LOCKS, TYPE, OUTCOME, INVENTORY, TILES = 1, 2, 3, 5, 8, 9, 11
"""Indices into a state. `GEM_LOCKS` holds two lock colours and `INVENTORY` two key colours. `TYPE`
is (length, bridge lock, bridge key) or (length, branch count, 0). `OUTCOME` is 1 when solved, -1
after opening a distractor, and otherwise 0."""
HUE_COUNT, WHITE, ROLE = 20, 21, 32
LOOSE_KEY, BOXED_KEY, LOCK, DISTRACTOR_LOCK, GEM_LOCK = (ROLE * role for role in range(1, 6))


@compile_kernel()
def generate_puzzle(
    state: np.ndarray,
    shape: tuple[int, int],
    length_range: tuple[int, int],
    bridge_probability: float,
    max_branches: int,
) -> None:
    """Write a random puzzle of `shape` (rows, columns) into `state`.

    The solution length is uniform in the inclusive `length_range`. A negative `max_branches`
    selects the bridge variant: two key chains, and a bridge with probability `bridge_probability`.
    Otherwise there is one chain and up to `max_branches` distractor boxes.
    """
    (rows, columns), is_bridge_variant = shape, max_branches < 0
    tiles, slots_per_row = state[TILES:].reshape(shape), columns // 3
    length = length_range[0] + sample_below(state, length_range[1] - length_range[0] + 1)
    hues, slots = (
        np.append(0, 1 + sample_permutation(state, HUE_COUNT)),
        sample_permutation(state, rows // 2 * slots_per_row),
    )
    gem_slot = slots[0]
    if is_bridge_variant:  # the Gem also occupies the slot below
        gem_slot = slots[
            (slots % slots_per_row < slots_per_row - 1) & (slots // slots_per_row < rows // 2 - 1)
        ][0]
        slots = slots[slots != gem_slot + slots_per_row]
    slots = np.append(gem_slot, slots[slots != gem_slot])
    boxes = [(BOXED_KEY + WHITE, GEM_LOCK + hues[1])]
    for chain_start in range(0, (1 + is_bridge_variant) * length, length):
        for key in range(chain_start + 1, chain_start + length):
            boxes.append((BOXED_KEY + hues[key], LOCK + hues[key + 1]))
        boxes.append((LOOSE_KEY + hues[chain_start + length], 0))
    state[TYPE], state[GEM_LOCKS] = length, hues[1]
    state[GEM_LOCKS + 1] = hues[1 + length * is_bridge_variant]
    if is_bridge_variant and sample_below(state, 2**30) < bridge_probability * 2**30:
        lock, key = 1 + sample_below(state, length), length + 1 + sample_below(state, length)
        boxes.append((BOXED_KEY + hues[key], DISTRACTOR_LOCK + hues[lock]))
        state[TYPE + 1], state[TYPE + 2] = lock, key
    for branch in range(0 if is_bridge_variant else sample_below(state, max_branches + 1)):
        boxes.append(
            (
                BOXED_KEY + hues[HUE_COUNT - branch],
                DISTRACTOR_LOCK + hues[1 + sample_below(state, length)],
            )
        )
        state[TYPE + 1] += 1
    for index, (key_tile, lock_tile) in enumerate(boxes):
        y, x = 1 + 2 * (slots[index] // slots_per_row), 1 + 3 * (slots[index] % slots_per_row)
        tiles[y, x], tiles[y, x + 1] = key_tile, lock_tile
        if index == 0 and is_bridge_variant:
            tiles[y + 1, x], tiles[y + 1, x + 1] = key_tile, GEM_LOCK + state[GEM_LOCKS + 1]
