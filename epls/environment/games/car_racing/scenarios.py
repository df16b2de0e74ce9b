"""CarRacing's benchmark scenarios and scripted action sequences.

A scenario's `target` is the number of consecutive tiles to visit from the start tile.
"""

from epls.environment.scenario import Scenario, Script

_DEFAULT_TRACK, _WINDING_TRACK, _LEFT_ONLY_TRACK = 9214, 2, 171685  # track seeds
_STRAIGHT = (_DEFAULT_TRACK, 25)  # (track seed, start tile index)


def _create_scenario(
    name: str, start: tuple[int, int], target: int, max_frames: int = 100, **reset_options: float
) -> Scenario:
    """Return a scenario that begins at `start`, a (track seed, tile index) pair, without zoom."""
    track_seed, tile = start
    return Scenario(
        name, track_seed, {"tile": tile, "skip_zoom": True, **reset_options}, max_frames, target
    )


SCENARIOS = (
    Scenario("planning_whole_random_track"),
    Scenario("planning_specific_track", _DEFAULT_TRACK),
    Scenario("planning_whole_track_no_right_turns_test", _LEFT_ONLY_TRACK),
    _create_scenario("planning_forward_test", _STRAIGHT, 20),
    _create_scenario("planning_forward_left_side", _STRAIGHT, 25, offset=-6, speed=20),
    _create_scenario("planning_forward_right_side", _STRAIGHT, 25, offset=6, speed=20),
    _create_scenario("planning_head_to_grass_left", _STRAIGHT, 25, offset=-3, turn=0.5, speed=35),
    _create_scenario("planning_head_to_grass_right", _STRAIGHT, 25, offset=3, turn=-0.5, speed=35),
    _create_scenario("planning_left_turn_test", (_DEFAULT_TRACK, 8), 25, speed=50),
    _create_scenario("planning_right_turn_test", (_WINDING_TRACK, 67), 25, speed=50),
    _create_scenario("planning_s_turn_test", (_WINDING_TRACK, 242), 40, max_frames=160, speed=50),
    _create_scenario("planning_u_turn_test", (_WINDING_TRACK, 88), 30, max_frames=140, speed=50),
    _create_scenario("planning_lost_beside_road", _STRAIGHT, 25, max_frames=300, offset=20),
    _create_scenario(
        "planning_lost_facing_away", _STRAIGHT, 25, max_frames=400, offset=-15, turn=1.5, speed=20
    ),
)


def _create_script(
    name: str, start: tuple[int, int], speed: float, *moves: tuple[float, float, int]
) -> Script:
    """Return a script in which each of `moves` is (steering, pedal, frame count)."""
    segments = [((steering, pedal), frame_count) for steering, pedal, frame_count in moves]
    return Script(_create_scenario(name, start, target=1, speed=speed), segments)


# The left and right turns have no other track section in view, since no model could predict one.
_LEFT_TURN, _RIGHT_TURN, _U_TURN, _S_TURN = (
    (_DEFAULT_TRACK, 13),
    (14, 140),
    (_WINDING_TRACK, 94),
    (_WINDING_TRACK, 252),
)

SCRIPTS = (
    _create_script("stand_still", (_DEFAULT_TRACK, 0), 0, (0, 0, 80)),
    _create_script("forward_slow", _STRAIGHT, 0, (0, 0.01, 80)),
    _create_script("forward_medium", _STRAIGHT, 0, (0, 0.1, 80)),
    _create_script("forward_fast", _STRAIGHT, 0, (0, 0.5, 80)),
    _create_script("into_grass", _STRAIGHT, 20, (1, 0.3, 20), (0, 0.1, 60)),
    _create_script("left_turn", _LEFT_TURN, 30, (0, 0.1, 16), (-0.55, 0.1, 32), (0, 0.1, 32)),
    _create_script("right_turn", _RIGHT_TURN, 30, (0, 0.1, 16), (0.55, 0.1, 32), (0, 0.1, 32)),
    _create_script("u_turn", _U_TURN, 40, (0, 0.1, 8), (-0.58, 0.1, 52), (0, 0.1, 20)),
    _create_script("s_turn", _S_TURN, 45, (-0.5, 0.1, 28), (0.4, 0.1, 32), (0.1, 0.1, 20)),
    _create_script("miss_left_turn", _LEFT_TURN, 20, (0, 0.1, 80)),
    _create_script("miss_right_turn", _RIGHT_TURN, 20, (0, 0.1, 80)),
    _create_script("miss_u_turn", _U_TURN, 20, (0, 0.1, 80)),
    _create_script("miss_s_turn", _S_TURN, 20, (0, 0.1, 80)),
)
