"""Encodes RGB arrays as H.264 video."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np

from epls.utility.storage.files import write_atomically


@contextmanager
def open_video_writer(path: Path, frames_per_second: int) -> Iterator[Callable[[np.ndarray], None]]:
    """Yield a function that appends an RGB frame, shaped (height, width, 3), to an MP4 file."""
    with (
        write_atomically(path) as partial_path,
        partial_path.open("wb") as file,  # FFmpeg would read a name with a colon as a protocol
        av.open(file, "w", format="mp4") as container,
    ):
        stream = container.add_stream("libx264", frames_per_second, {"preset": "veryfast"})

        def write_frame(image: np.ndarray) -> None:
            height, width, _ = image.shape
            if height % 2 or width % 2:  # the codec requires even dimensions
                image = np.pad(image, [(0, height % 2), (0, width % 2), (0, 0)], "edge")
            if not stream.cctx.is_open:
                stream.cctx.height, stream.cctx.width = image.shape[:2]
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24")
            container.mux(stream.encode(frame))

        yield write_frame
        container.mux(stream.encode())
