"""The repeat-copy memory task (Graves et al. 2014), with discrete actions.

The input is a sequence of binary words, one per step, followed by a repeat count. The agent must
output the sequence that many times, then the silence action.
"""

from typing import Any

import numpy as np
from gymnasium.spaces import Box

from epls.environment.games.repeat_copy.settings import CopyOptions
from epls.environment.multi_agent import MultiAgentSimulator
from epls.utility.media.images import upscale_image

LENGTH, REPEATS, TIME, LAST_ACTION, WORDS = 1, 2, 3, 4, 5  # indices into a state


class RepeatCopy(MultiAgentSimulator):
    """An action is a word's integer value, or `silence_action`, the last index.

    An observation, shaped (bits + 2,), holds the input word's bits as -1 or 1, a flag that marks an
    input word, and the repeat count divided by 10. The reward is -1 per incorrect bit.
    """

    options_type, frames_per_second = CopyOptions, 2
    events = {"wrong bits": (-1, -1)}

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.silence_action = 2**self.options.bits
        self.action_count = self.silence_action + 1
        self.player_observation_space = Box(-1, 1, (self.options.bits + 2,))
        self.word_bits = (np.arange(self.action_count)[:, None] >> np.arange(self.options.bits)) & 1

    def sample_initial_state(self, rng: np.random.Generator) -> np.ndarray:
        options, state = self.options, self.create_state(WORDS + self.options.max_length, rng)
        state[LENGTH] = rng.integers(options.min_length, options.max_length + 1)
        state[REPEATS] = rng.integers(options.min_repeats, options.max_repeats + 1)
        state[LAST_ACTION], state[WORDS:] = (
            self.silence_action,
            rng.integers(self.silence_action, size=options.max_length),
        )
        return state

    def _get_words(self, states: np.ndarray, index: np.ndarray) -> np.ndarray:
        return states[np.arange(len(states)), WORDS + index % states[:, LENGTH]]

    def _get_targets(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the target action, whether it is a word, and whether it is the final silence."""
        output_index, output_length = (
            states[:, TIME] - states[:, LENGTH] - 1,
            states[:, LENGTH] * states[:, REPEATS],
        )
        is_word = (output_index >= 0) & (output_index < output_length)
        return (
            np.where(is_word, self._get_words(states, output_index), self.silence_action),
            is_word,
            output_index >= output_length,
        )

    def step_players(
        self, states: np.ndarray, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        (targets, is_word, is_last), outputs = self._get_targets(states), actions[:, 0]
        is_silent, hamming_distances = (
            outputs == self.silence_action,
            (self.word_bits[targets] != self.word_bits[outputs]).sum(axis=1),
        )
        bit_errors = is_word * np.where(is_silent, self.options.bits, hamming_distances) + (
            is_last & ~is_silent
        )
        states[:, TIME], states[:, LAST_ACTION] = states[:, TIME] + 1, outputs
        return bit_errors.astype(np.float32)[:, None, None], is_last

    def observe_players(self, states: np.ndarray) -> np.ndarray:
        time, length = states[:, TIME, None], states[:, LENGTH, None]
        signs = 2 * self.word_bits[self._get_words(states, time[:, 0])] - 1
        repeats = (time == length) * states[:, REPEATS, None] / 10
        return np.hstack([signs * (time < length), time < length, repeats], dtype=np.float32)[
            :, None
        ]

    def get_expert_actions(self, states: np.ndarray) -> np.ndarray:
        return self._get_targets(states)[0][:, None, None] == np.arange(self.action_count)

    def compute_episode_outcome(self, state: np.ndarray, score: float) -> dict[str, Any]:
        total_bit_count = int(state[LENGTH] * state[REPEATS]) * self.options.bits + 1
        ending = "wrong bits" if score else "exact"
        return {"is_success": not score, "coverage": 1 + score / total_bit_count, "ending": ending}

    def render_state(self, state: np.ndarray) -> np.ndarray:
        """Draw the input words so far in white, and the last output word on the right in gold."""
        image = np.full((self.options.bits, self.options.max_length + 2, 3), 40, np.uint8)
        input_words = state[WORDS : WORDS + min(state[TIME] + 1, state[LENGTH])]
        image[:, : len(input_words)] = 255 * self.word_bits[input_words].T[..., None]
        if state[LAST_ACTION] != self.silence_action:
            image[:, -1] = self.word_bits[state[LAST_ACTION], :, None] * (255, 214, 10)
        return upscale_image(image, 32)
