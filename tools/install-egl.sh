#!/usr/bin/env bash
# Installs Mesa's EGL on Debian or Ubuntu if MuJoCo cannot create a headless OpenGL context.
set -euo pipefail
cd "$(dirname "$0")/.."

# Other platforms, and OSMesa, render without EGL.
if [ "$(uname)" != Linux ] || [ "${MUJOCO_GL:-}" = osmesa ]; then
    exit 0
fi
if MUJOCO_GL=egl .venv/bin/python -c 'import mujoco; mujoco.GLContext(1, 1)' &> /dev/null; then
    exit 0
fi

# A failure is not fatal: an environment that does not render with MuJoCo needs no EGL, and one
# that does raises an error that names the packages for each distribution.
tools/apt-install.sh libegl1 libgl1 libgl1-mesa-dri ||
    echo "EGL could not be installed, so MuJoCo cannot render without a display." >&2
