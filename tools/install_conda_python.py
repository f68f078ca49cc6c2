"""Install CPython from conda-forge. Usage: install_conda_python.py MAJOR.MINOR PREFIX."""

import asyncio
import sys
from pathlib import Path

import rattler


async def install_python(version: str, prefix: Path) -> None:
    """Install the latest patch release of `version`, such as "3.14", into `prefix`."""
    # The build string excludes the free-threaded build, for which several wheels are missing.
    spec = f"python {version}.* *_cp{version.replace('.', '')}"
    virtual_packages = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], [spec], virtual_packages=virtual_packages)
    await rattler.install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install_python(sys.argv[1], Path(sys.argv[2]).resolve()))
