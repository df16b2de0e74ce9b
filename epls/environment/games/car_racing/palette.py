"""Maps a domain-randomised frame to the default colours, using only that frame.

The background is identified by its grass squares, which are brighter than it by 20 in exactly one
channel. The largest remaining uniform area is the road.
"""

import numpy as np

from epls.utility.numerics.jit import compile_kernel

_BACKGROUND_COLOUR, _GRASS_COLOUR, _ROAD_COLOUR = (100, 202, 100), (100, 228, 100), (100, 100, 100)
_GRASS_OFFSET, _SHADE_TOLERANCE = 20, 6  # road tile shades differ by up to 5
_MIN_AREA_PIXELS = 30  # the car and the kerbs have fewer uniform pixels


def normalise_colours(image: np.ndarray) -> None:
    """Recolour the uint8 `image`, shaped (height, width, 3), in place."""
    colours = _find_dominant_colours(image)
    pairs = [
        (base, candidate)
        for base in colours
        for candidate in colours
        if _is_grass_offset(candidate - base)
    ]
    if not colours:
        return
    background, grass = pairs[0] if pairs else (colours[0], colours[0])
    road_candidates = (
        colour for colour in colours if colour is not background and colour is not grass
    )
    road = next(road_candidates, background)
    _remap_colours(
        image,
        np.array([background, grass, road], float),
        np.array([_BACKGROUND_COLOUR, _GRASS_COLOUR, _ROAD_COLOUR], float),
    )


def _find_dominant_colours(image: np.ndarray) -> list[np.ndarray]:
    """Return the colours of the largest uniform areas, in descending order of area."""
    packed = image.astype(np.int32) @ np.array([1, 1 << 8, 1 << 16], np.int32)
    is_uniform = (packed[1:, 1:] == packed[:-1, 1:]) & (packed[1:, 1:] == packed[1:, :-1])
    unique_colours, counts = np.unique(packed[1:, 1:][is_uniform], return_counts=True)
    colours: list[np.ndarray] = []
    for packed_colour in unique_colours[
        np.argsort(-counts, kind="stable")[: min(8, (counts >= _MIN_AREA_PIXELS).sum())]
    ]:
        colour = (packed_colour >> np.array([0, 8, 16])) & 255
        if colour.any() and not any(_is_same_shade(colour - previous) for previous in colours):
            colours.append(colour)  # black is excluded: it is outside the playfield
    return colours


def _is_same_shade(difference: np.ndarray) -> bool:
    return bool(abs(difference).max() <= _SHADE_TOLERANCE and np.ptp(difference) <= 2)


def _is_grass_offset(difference: np.ndarray) -> bool:
    return bool(abs(np.sort(difference) - (0, 0, _GRASS_OFFSET)).max() <= 2)


@compile_kernel(fastmath=True)
def _remap_colours(image: np.ndarray, source: np.ndarray, target: np.ndarray) -> None:
    """Replace each interpolation of two `source` colours by that of the two `target` colours.

    Both palettes are shaped (3 colours, 3 channels). A pixel far from every interpolation (the car,
    the kerbs) keeps its colour.
    """
    for row in range(image.shape[0]):
        for column in range(image.shape[1]):
            pixel, min_error, best_mix = image[row, column], 1e9, (0, 0, 0.0)
            for i, j in ((0, 1), (0, 2), (1, 2)):
                projection = squared_length = error = 0.0
                for c in range(3):
                    projection += (pixel[c] - source[i, c]) * (source[j, c] - source[i, c])
                    squared_length += (source[j, c] - source[i, c]) ** 2
                fraction = min(max(projection / (squared_length + 1e-9), 0.0), 1.0)
                for c in range(3):
                    error += (
                        source[i, c] * (1 - fraction) + source[j, c] * fraction - pixel[c]
                    ) ** 2
                if error < min_error - 1e-6:
                    min_error, best_mix = error, (i, j, fraction)
            i, j, fraction = best_mix
            original_weight = min(max((min_error**0.5 - 15) / 30, 0.0), 1.0)
            for c in range(3):
                mixed = target[i, c] * (1 - fraction) + target[j, c] * fraction
                pixel[c] = round(original_weight * pixel[c] + (1 - original_weight) * mixed)
