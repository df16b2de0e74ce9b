"""Replays calls as CUDA graphs, since launching a small network's kernels costs more than they."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cache
from typing import Any

import torch
from torch import Tensor

from epls.utility.nn.tensor_trees import list_tensors, move_tensors

_WARM_UP_CALL_COUNT = 2  # these create the optimisers' states and the libraries' workspaces
_MAX_GRAPH_COUNT = 8
_STREAM_COUNT = 8


class GraphRunner:
    """Calls functions of tensors on `device`. On CUDA, a repeated call replays a captured graph.

    A function must not synchronise with the host. The Python values that it reads, and the storage
    of the other tensors that it uses, must stay the same for the lifetime of the runner.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._call_counts = Counter[Hashable]()
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]] = {}

    def call_function(
        self, key: Hashable, function: Callable[[Any], Tensor], inputs: Any
    ) -> Tensor:
        """Return `function(inputs)`, for a tree of CPU tensors. Equal keys mean equal functions.

        The next call may overwrite the result.
        """
        if self.device.type != "cuda":
            return function(move_tensors(inputs, self.device))
        tensors = list_tensors(inputs)
        signature = key, *(tensor.shape for tensor in tensors)
        self._call_counts[signature] += 1
        with torch.cuda.device(self.device):
            if signature not in self._graphs:
                is_warm = self._call_counts[signature] > _WARM_UP_CALL_COUNT
                if not is_warm or len(self._graphs) == _MAX_GRAPH_COUNT:
                    return self._call_on_side_stream(function, move_tensors(inputs, self.device))
                graph, static_inputs = torch.cuda.CUDAGraph(), move_tensors(inputs, self.device)
                with torch.cuda.graph(graph, stream=_get_streams(self.device)[0]):
                    output = function(static_inputs)
                self._graphs[signature] = graph, list_tensors(static_inputs), output
            graph, static_tensors, output = self._graphs[signature]
            for static_tensor, tensor in zip(static_tensors, tensors, strict=True):
                static_tensor.copy_(tensor, non_blocking=True)
            graph.replay()
        return output

    def _call_on_side_stream(self, function: Callable[[Any], Tensor], inputs: Any) -> Tensor:
        """PyTorch requires that the calls before a capture avoid the default stream."""
        stream = _get_streams(self.device)[0]
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            output = function(inputs)
        torch.cuda.current_stream().wait_stream(stream)
        return output


def iterate_concurrently(tensors: Iterable[Tensor]) -> Iterator[Tensor]:
    """Yield `tensors`. In a capture, the work on each is a parallel branch of the graph."""
    tensors = list(tensors)
    if not (tensors and tensors[0].is_cuda and torch.cuda.is_current_stream_capturing()):
        yield from tensors
        return
    main_stream, streams = torch.cuda.current_stream(), _get_streams(tensors[0].device)[1:]
    for stream in streams:
        stream.wait_stream(main_stream)
    for index, tensor in enumerate(tensors):
        with torch.cuda.stream(streams[index % len(streams)]):
            yield tensor
    for stream in streams:
        main_stream.wait_stream(stream)


@cache
def _get_streams(device: torch.device) -> list[torch.cuda.Stream]:
    return [torch.cuda.Stream(device) for _ in range(1 + _STREAM_COUNT)]
