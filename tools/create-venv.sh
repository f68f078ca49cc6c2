#!/usr/bin/env bash
# Creates .venv with the Python in .python-version, unless .venv already has that version.
set -euo pipefail
cd "$(dirname "$0")/.."
uv=.tools/venv/bin/uv
version=$(cat .python-version)

if [[ $(.venv/bin/python --version 2> /dev/null) == "Python $version."* ]]; then
    exit 0
fi

# --seed adds pip, so that `pip install` in the activated environment installs into it.
create_venv() { "$uv" venv --quiet --clear --seed --python "$1" .venv; }

# uv uses an installed interpreter or downloads one from GitHub. Networks that allow only package
# registries block that download.
if ! create_venv "$version"; then
    echo "Installing Python $version from conda-forge into .tools/python instead." >&2
    "$uv" pip install --quiet --python .tools/venv --constraints requirements.lock py-rattler
    .tools/venv/bin/python tools/install_conda_python.py "$version" .tools/python
    create_venv .tools/python/bin/python
fi
