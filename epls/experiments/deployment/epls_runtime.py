"""Plays an agent that EPLS exported, with onnxruntime and NumPy alone. Images need Pillow too.

agent = OnnxAgent("planner.onnx")
agent.reset(seed)
action = agent.act(observation)

This file is copied beside the graphs, so it imports nothing from EPLS.
"""

import json
import os
from typing import Any

import numpy as np
import onnxruntime


class OnnxAgent:
    """Runs planner.onnx or policy.onnx for one episode at a time, on one core."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self.description = json.loads(self.session.get_modelmeta().custom_metadata_map["epls"])
        self._shapes = {item.name: item.shape for item in self.session.get_inputs()}
        self.reset()

    def reset(self, seed: int = 0) -> None:
        """Start an episode, with the random stream that EPLS's own agent has for `seed`."""
        self._rng = np.random.default_rng([*self.description["seed_keys"], seed])
        self.state = {
            name: np.full(self._shapes[name], np.nan, "f4") for name in ("history", "plans")
        }
        self.state["previous_action"] = np.zeros(self._shapes["previous_action"], "f4")
        self._remaining_repeats, self.is_feasible = 0, True

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """Return the native action. Call once per step; decides every `action_repeat` steps.

        `action_mask` has one flag per entry of the model's action vector.
        """
        if self._remaining_repeats == 0:
            inputs = {
                x["input"]: self._convert_part(x, observation) for x in self.description["parts"]
            }
            mask = np.ones(self._shapes["action_mask"]) if action_mask is None else action_mask
            inputs |= {"action_mask": np.asarray(mask, bool), "noise": self._sample_noise()}
            self._command, action, is_feasible, history, plans = self.session.run(
                None, inputs | self.state
            )
            if not np.isfinite(self._command).all():
                raise ValueError(f"The action {self._command} is not finite.")
            self.state = {"previous_action": action, "history": history, "plans": plans}
            self._remaining_repeats, self.is_feasible = (
                self.description["action_repeat"],
                bool(is_feasible[0]),
            )
        self._remaining_repeats -= 1
        return self._nest_command()

    def _sample_noise(self) -> np.ndarray:
        samplers: dict[str, Any] = {
            "uniform": lambda count, _: self._rng.random(count, np.float32),
            "normal": lambda count, _: self._rng.standard_normal(count, np.float32),
            "integers": lambda count, limit: self._rng.integers(limit, size=count),
        }
        samples = [samplers[method](*arguments) for method, *arguments in self.description["draws"]]
        return np.concatenate(samples or [np.zeros(1)]).astype(np.float32)

    def _convert_part(self, part: dict[str, Any], observation: Any) -> np.ndarray:
        for key in () if isinstance(observation, np.ndarray) else part["path"]:
            observation = observation[key]
        value = np.asarray(observation)
        if not np.isfinite(value).all():
            raise ValueError(f"{part['input']} is not finite.")
        if part["kind"] == "image":
            value = self._convert_image(part, value)
        elif part["kind"] == "categorical":
            value = value - part["low"]
        return value.astype(part["dtype"]).reshape(part["shape"])

    def _convert_image(self, part: dict[str, Any], image: np.ndarray) -> np.ndarray:
        from PIL import Image

        if self.description["has_custom_frame"]:
            if list(image.shape) != part["shape"]:
                raise ValueError(
                    f"Pass what the game's own `frame` returns: shape {part['shape']}."
                )
            return image
        image = (
            ((image - float(part["low"])) * (255 / (part["high"] - part["low"])))
            .round()
            .clip(0, 255)
        )
        image = np.moveaxis(image, (part["row_axis"], part["row_axis"] + 1), (0, 1))
        planes = image.reshape(*image.shape[:2], -1).astype(np.uint8).transpose(2, 0, 1)
        size, channel_count = tuple(part["shape"][:2]), part["shape"][2]
        resized_planes = [
            Image.fromarray(plane).resize(size, Image.Resampling.BILINEAR, reducing_gap=2)
            for plane in planes[:channel_count]
        ]
        return np.dstack(resized_planes * (channel_count // len(resized_planes)))

    def _nest_command(self) -> Any:
        """Split the flat command into the leaves of the action space."""
        root: dict[Any, Any] = {}
        start = 0
        for leaf in self.description["actions"]:
            keys: list[Any] = ["root", *leaf["path"]]
            parent, end = root, start + int(np.prod(leaf["shape"]))
            for parent_key in keys[:-1]:
                parent = parent.setdefault(parent_key, {})
            parent[keys[-1]] = (
                self._command[start:end].astype(leaf["dtype"]).reshape(leaf["shape"])[()]
            )
            start = end
        return _restore_tuples(root["root"])


def _restore_tuples(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    items = {key: _restore_tuples(item) for key, item in value.items()}
    return tuple(items.values()) if list(items) == list(range(len(items))) else items
