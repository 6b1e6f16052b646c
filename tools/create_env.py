#!/usr/bin/env python
"""Build environment.yml into a directory without conda. Needs py-rattler, PyYAML and uv."""

import argparse
import asyncio
import os
import subprocess
from pathlib import Path

import yaml
from rattler import VirtualPackage, VirtualPackageOverrides, install, solve
from uv import find_uv_bin

ROOT = Path(__file__).resolve().parent.parent


async def create_environment(prefix: Path, cuda: bool) -> None:
    """Install the conda packages into `prefix`, then the packages of the `pip` section."""
    environment = yaml.safe_load((ROOT / "environment.yml").read_bytes())
    *specs, pip_section = environment["dependencies"]
    if cuda:
        specs = [spec.replace(" cpu*", " cuda*") for spec in specs]
    channels = [channel for channel in environment["channels"] if channel != "nodefaults"]
    virtual_packages = VirtualPackage.detect(VirtualPackageOverrides.from_env())
    records = await solve(channels, specs, virtual_packages=virtual_packages)
    await install(records, prefix, show_progress=os.isatty(2))
    arguments = [word for line in pip_section["pip"] for word in line.split()]
    # pip would report detectron2's requirement of black, which only formats its lazy configs.
    command = [find_uv_bin(), "pip", "install", "--quiet", "--python", str(prefix), *arguments]
    subprocess.run(command, cwd=ROOT, check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path)
    parser.add_argument("--cuda", action="store_true", help="install the CUDA builds")
    options = parser.parse_args()
    asyncio.run(create_environment(options.prefix.resolve(), options.cuda))
