"""Evaluates a slime volleyball policy in `slimevolleygym`, against that package's baseline.

pip install slimevolleygym opencv-python-headless
python -m scripts.slime_baseline [EXPERIMENT [GAMES]]
"""

import sys

import slimevolleygym

import epls
from epls.environment.native_agent import NativeAgent
from epls.utility.numerics.statistics import format_summary, summarize_scores


def play_episode(agent: NativeAgent, seed: int) -> float:
    """Return the net score of one game: points won minus points lost."""
    env = slimevolleygym.SlimeVolleyEnv()
    env.seed(seed)
    agent.reset(seed)
    observation, score, is_done = env.reset(), 0.0, False
    while not is_done:
        observation, reward, is_done, _ = env.step(agent.act(observation) > 0)
        score += reward
    return score


def main(experiment: str = "Policy_SlimeVolley", game_count: str = "100") -> None:
    agent = epls.load_agent(experiment)
    scores = [play_episode(agent, seed) for seed in range(int(game_count))]
    win_count, loss_count = sum(score > 0 for score in scores), sum(score < 0 for score in scores)
    print(
        f"Net score {format_summary(summarize_scores(scores))} over {game_count} games: "
        f"{win_count} won, {loss_count} lost."
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
