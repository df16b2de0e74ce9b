"""Runs the stages that config.json enables. An install provides the same command as `epls`."""

import sys

from epls.cli import main

if __name__ == "__main__":
    sys.exit(main())
