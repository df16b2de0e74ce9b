"""Gymnasium environments, their observation and action adapters, and the episode loop."""

import os
import sys

# Many games render with pygame, which on a headless host would warn about missing video and audio
# devices in every episode. Under the video driver "dummy", some games render black frames.
if sys.platform == "linux" and not (os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY")):
    os.environ.setdefault("SDL_VIDEODRIVER", "offscreen")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
if sys.platform == "linux" and not os.getenv("WAYLAND_DISPLAY"):
    # An accelerated window loads Mesa's LLVM, after which importing triton, as torch's optimisers
    # do, causes a segmentation fault. On Wayland, SDL requires acceleration.
    os.environ.setdefault("SDL_FRAMEBUFFER_ACCELERATION", "0")
# SDL would otherwise convert SIGTERM to a window event, which no environment reads.
os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
