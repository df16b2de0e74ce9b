#!/usr/bin/env bash
# Sets up .venv if need be, then runs lint, types and tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/setup.sh
setup_venv requirements-dev.txt
.venv/bin/ruff check .
.venv/bin/ruff format --check .
.venv/bin/mypy
# Many tests start a process, which would compile the source again under PYTHONDONTWRITEBYTECODE.
.venv/bin/python -m compileall -q epls
OMP_NUM_THREADS=1 .venv/bin/pytest --numprocesses=2 --dist=worksteal "$@"
