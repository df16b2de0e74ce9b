# Sourced from the checkout's root. `setup_venv FILE` makes .venv satisfy that requirements file.
setup_venv() {
    local checksum stamp=".venv/.installed-$1"
    ensure_interpreter
    checksum=$(cat pyproject.toml requirements*.txt | cksum)
    if [[ ! -f $stamp || $(<"$stamp") != "$checksum" ]]; then
        echo "Installing $1 into .venv" >&2
        .venv/bin/python -m pip install --quiet --only-binary :all: -r "$1" >&2
        .venv/bin/python -m pip install --quiet --no-deps --editable . >&2
        install_game_packages
        echo "$checksum" >"$stamp"
    fi
    build_box2d
}

# On a platform without their wheels, the games that need these packages say so and all others work.
install_game_packages() {
    local install=(.venv/bin/python -m pip install --quiet --only-binary :all: --no-warn-conflicts)
    {
        "${install[@]}" -r requirements-games.txt &&
            "${install[@]}" --no-deps -r requirements-no-deps.txt
    } >&2 || echo "Continuing without the optional packages in requirements-games.txt." >&2
}

# Prints the path of the interpreter "$1", and fails unless it is Python 3.14 or newer.
resolve_python() {
    local check='import sys; sys.version_info >= (3, 14) or sys.exit(1); print(sys.executable)'
    # Inside the checkout, pyenv obeys .python-version and hides a user's only 3.15.
    "$1" -c "$check" 2>/dev/null || (cd / && "$1" -c "$check" 2>/dev/null)
}

find_python() {
    local name
    for name in python3.14 python3.15 python3 python; do
        resolve_python "$name" && return
    done
    echo "EPLS needs Python 3.14 or newer. Install it, or set PYTHON to its path." >&2
    return 2
}

# Rebuilds .venv if its Python is missing, is older than 3.14, or is not the version of PYTHON.
ensure_interpreter() {
    local python
    if [[ -n ${PYTHON:-} ]]; then
        if ! python=$(resolve_python "$PYTHON"); then
            echo "PYTHON=$PYTHON is not Python 3.14 or newer, which EPLS needs." >&2
            return 2
        fi
    else
        python=$(resolve_python .venv/bin/python || find_python)
    fi
    if [[ ! -x .venv/bin/pip || $(.venv/bin/python -V 2>&1) != "$("$python" -V)" ]]; then
        echo "Creating .venv with $("$python" -V)" >&2
        "$python" -m venv --clear .venv
    fi
}

# Without a compiler, the games that need Box2D say so and all others work.
build_box2d() {
    local log=.venv/box2d-build.log
    if compgen -G ".venv/lib/*/site-packages/Box2D" >/dev/null || ! command -v c++ >/dev/null; then
        return
    fi
    echo "Building Box2D, which has no wheel for this Python. The log is $log" >&2
    {
        # pip's build isolation would hide swig.
        .venv/bin/python -m pip install swig setuptools &&
            PATH="$PWD/.venv/bin:$PATH" .venv/bin/python -m pip install \
                --no-build-isolation box2d-py==2.3.8
    } >"$log" 2>&1 || true
}
