#!/usr/bin/env bash
# Sets up .venv if need be, then runs main.py with these arguments.
set -euo pipefail
root=$(cd "$(dirname "$0")" && pwd)
(cd "$root"; source scripts/setup.sh; setup_venv requirements.txt)
exec "$root/.venv/bin/python" "$root/main.py" "$@"
