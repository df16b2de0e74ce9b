import gymnasium
import numpy as np
import psutil
import pytest

from epls.environment.episode_runner import EpisodeRunner, RolloutSettings
from epls.environment.games.car_racing.labels import NAMES
from epls.environment.games.car_racing.scenarios import SCENARIOS, SCRIPTS
from epls.environment.games.car_racing.simulator import Simulator
from epls.environment.lockstep import play_episodes
from epls.experiments.factories import build_game
from epls.utility.runtime.errors import RunError

SCENARIOS_BY_NAME = {
    scenario.name.removeprefix("planning_").removesuffix("_test"): scenario
    for scenario in SCENARIOS
}


def sample_commands(seed, frame_count):
    rng = np.random.default_rng(seed)
    commands = rng.uniform([-0.3, 0, 0], [0.3, 1, 1], (frame_count // 10, 3))
    commands[:, 2] *= rng.random(len(commands)) < 0.25
    commands[3, 2] = 0.95  # locks the wheels
    return commands.astype(np.float32).repeat(10, axis=0)


def test_reused_simulator_matches_new_gymnasium_environments(game):
    simulator = Simulator()
    for seed in (1_000_001, 1_000_002):
        reference_env = gymnasium.make(game.id)
        reference_env.reset(seed=seed)
        simulator.reset(seed=seed)
        pixel_errors = []
        for command in sample_commands(seed, 200):
            frame, *outcome = simulator.step(command)
            expected_frame, *expected_outcome = reference_env.step(command)
            assert outcome == expected_outcome
            assert tuple(simulator.car.hull.position) == tuple(
                reference_env.unwrapped.car.hull.position
            )
            preprocess = game.observation_adapter.preprocess
            pixel_errors.append(np.abs(preprocess(frame).astype(int) - preprocess(expected_frame)))
        assert np.mean(pixel_errors) < 0.25
        assert np.mean(np.array(pixel_errors)[:, 56:]) < 0.1  # the dashboard


def test_simulator_truncates_at_gymnasium_time_limit(game):
    with EpisodeRunner(game, 5, RolloutSettings(SCENARIOS[0])) as episode_runner:
        while not episode_runner.is_done:
            episode_runner.step(np.zeros(2))
        info = episode_runner.to_episode().info
    assert info.frames_played == gymnasium.spec(game.id).max_episode_steps
    assert (info.is_terminated, info.verdict["ending"]) == (False, "time limit")


def test_leaving_playfield_terminates_episode(game):
    with EpisodeRunner(game, 5, RolloutSettings(SCENARIOS[0])) as episode_runner:
        while not episode_runner.is_done:
            episode_runner.step(np.array([0, 0.3]))
        episode = episode_runner.to_episode()
    assert (episode.info.is_terminated, episode.info.verdict["ending"]) == (True, "left the field")
    assert episode.rewards[-1] <= -100


@pytest.mark.parametrize("is_stock", [False, True])
def test_episodes_do_not_leak_memory(game, is_stock):
    def measure_rss_after(episode_count):
        for seed in range(episode_count):
            with EpisodeRunner(game, seed, RolloutSettings(SCENARIOS[0], is_stock)):
                pass
        return psutil.Process().memory_info().rss

    baseline_rss = measure_rss_after(20)
    assert measure_rss_after(80) - baseline_rss < 15e6


def test_non_finite_action_is_rejected_before_env_step(game):
    with EpisodeRunner(game, 0, RolloutSettings(SCENARIOS[0])) as episode_runner:
        with pytest.raises(RunError, match="not finite"):
            episode_runner.step(np.array([np.nan, 0]))
        assert episode_runner.frames_played == 0


def test_mirroring_matches_opposite_steering(game):
    def simulate_turn(steering):
        with EpisodeRunner(
            game, 0, RolloutSettings(SCENARIOS_BY_NAME["forward"])
        ) as episode_runner:
            observer = game.labels.create_observer(episode_runner.env)
            for action in [(0, 0.4)] * 8 + [(steering, 0.1)] * 3:
                episode_runner.step(np.array(action))
                labels = observer.labels()
            return game.training.remove_background(
                episode_runner.observation["image"][None]
            ).astype(np.uint8), labels

    (left_image, left_labels), (right_image, right_labels) = simulate_turn(-0.5), simulate_turn(0.5)
    assert game.symmetry.mirror_labels(left_labels) == pytest.approx(right_labels, abs=0.03)
    mirrored_error = np.abs(
        game.symmetry.mirror_observations({"image": left_image})["image"].astype(int) - right_image
    )
    unmirrored_error = np.abs(left_image.astype(int) - right_image)
    assert mirrored_error.mean() < unmirrored_error.mean() / 8
    assert mirrored_error[:, 56:].mean() < unmirrored_error[:, 56:].mean() / 4


def test_stored_observations_precede_their_actions(game):
    (episode,) = play_episodes(
        game, game.training.create_explorer(0), [1_000_003], RolloutSettings(None, max_decisions=12)
    )
    assert len(episode.observations["image"]) == len(episode.labels) == len(episode.actions) + 1
    steering = episode.labels[:, NAMES.index("steering")]
    assert steering[0] == pytest.approx(0, abs=0.01)
    assert np.corrcoef(-steering[1:], episode.actions[:, 0])[0, 1] > 0.95


def compute_turn_angles(scenario):
    """Return the heading change between consecutive tiles of `scenario`, in degrees to the left."""
    simulator = Simulator()
    simulator.reset(seed=scenario.level_seed)
    angles = np.degrees(np.unwrap(np.array(simulator.track)[:, 1]))
    return np.diff(angles[(scenario.start or {}).get("tile", 0) :][: scenario.target])


@pytest.mark.parametrize(
    ("name", "left_degrees", "right_degrees"),
    [
        *[(name, 0, 0) for name in SCENARIOS_BY_NAME if name.startswith(("forward", "head"))],
        ("left_turn", 90, 0),
        ("right_turn", 0, 85),
        ("u_turn", 180, 0),
        ("s_turn", 110, 100),
    ],
)
def test_short_scenarios_have_expected_turn_angles(name, left_degrees, right_degrees):
    angles = compute_turn_angles(SCENARIOS_BY_NAME[name])
    assert angles.clip(0).sum() == pytest.approx(left_degrees, abs=8)
    assert (-angles).clip(0).sum() == pytest.approx(right_degrees, abs=8)


def test_no_right_turns_track_has_no_right_turns():
    assert compute_turn_angles(SCENARIOS_BY_NAME["whole_track_no_right_turns"]).min() > -0.01
    assert compute_turn_angles(SCENARIOS_BY_NAME["specific_track"]).min() < -10


@pytest.mark.parametrize(("side", "sign"), [("left", -1), ("right", 1)])
def test_side_scenarios_start_at_road_edge(game, side, sign):
    def measure_offsets(name):
        with EpisodeRunner(game, 0, RolloutSettings(SCENARIOS_BY_NAME[name])) as episode_runner:
            observer, offsets = game.labels.create_observer(episode_runner.env), []
            for _ in range(10):
                offsets.append(sign * observer.labels()[NAMES.index("offset")])
                episode_runner.step(np.zeros(2))
            return offsets

    assert 0.8 < measure_offsets(f"forward_{side}_side")[0] < 1
    coasting_offsets = measure_offsets(f"head_to_grass_{side}")
    assert coasting_offsets[0] < 1 < 1.5 < coasting_offsets[-1]


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.scenario.name)
def test_only_miss_and_into_scripts_leave_road(game, script):
    with EpisodeRunner(game, 0, RolloutSettings(script.scenario)) as episode_runner:
        observer, off_road = game.labels.create_observer(episode_runner.env), []
        for action, frame_count in script.moves:
            for _ in range(frame_count // game.action_repeat):
                episode_runner.step(np.array(action))
                off_road.append(observer.labels()[NAMES.index("off_road")])
    assert episode_runner.frames_played == 80
    assert (max(off_road) == 1) == script.scenario.name.startswith(("miss", "into"))


@pytest.mark.parametrize("is_stock", [True, False])
def test_randomized_colours_are_mapped_to_default_palette(config, game, is_stock):
    randomized_game = build_game(
        config.apply_overrides({"game_arguments": {"domain_randomize": True}}), 4
    )
    for seed in range(2 if is_stock else 8):
        with EpisodeRunner(
            randomized_game, seed, RolloutSettings(config.scenarios[0], is_stock)
        ) as episode_runner:
            for _ in range(15):
                episode_runner.step(np.array([0, 0.1]))
            assert (
                np.abs(
                    episode_runner.observation["image"][30, 32] - np.array([100, 100, 100])
                ).max()
                < 10
            )  # the road
            red, green, blue = np.median(episode_runner.observation["image"][:50, :16], axis=(0, 1))
            assert (red, blue) == (100, 100) and 200 <= green <= 230


def test_interrupt_in_first_reset_is_not_masked_by_cleanup(game, monkeypatch):
    def create_track_and_interrupt(simulator, create_track=Simulator._create_track):
        while not create_track(simulator):
            pass
        raise KeyboardInterrupt

    monkeypatch.setattr(Simulator, "_create_track", create_track_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        EpisodeRunner(game, 0, RolloutSettings(None))
