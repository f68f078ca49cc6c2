#!/usr/bin/env bash
# Installs the Debian or Ubuntu packages named in the arguments, with sudo unless run as root.
set -euo pipefail

echo "Installing system packages with apt-get: $*" >&2
sudo_command=$([ "$(id -u)" = 0 ] || echo sudo)
# One unreachable third-party repository fails the update but does not prevent the installation.
$sudo_command apt-get update -qq || true
$sudo_command env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends "$@" > /dev/null
