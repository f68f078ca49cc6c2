#!/usr/bin/env bash
# Installs the locked version of uv into .tools/venv, using any installed Python 3.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD

create_bootstrap_venv() (
    # Inside the checkout, pyenv's shims fail if the version in .python-version is not installed.
    cd /
    "$1" -m venv --clear "$checkout/.tools/venv"
)

if ! .tools/venv/bin/python -m pip --version &> /dev/null; then
    if ! { create_bootstrap_venv python3.15 || create_bootstrap_venv python3; } &> /dev/null; then
        # Debian and Ubuntu ship ensurepip in a separate package.
        tools/apt-install.sh python3-venv
        create_bootstrap_venv /usr/bin/python3
    fi
fi
.tools/venv/bin/python -m pip install --quiet --disable-pip-version-check \
    --constraint requirements.lock uv
