"""Interactive play and replay: the pygame window, video output and plan visualisation."""

import os

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")  # its stdout banner would corrupt --json
