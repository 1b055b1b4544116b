"""conda_forge.py PREFIX CACHE BARE PACKAGE...: makes an environment of conda-forge's packages.

BARE comes without its dependencies.
"""

import asyncio
import sys
from pathlib import Path

import rattler

CHANNELS = ["conda-forge"]


async def create(prefix: str, cache: str, bare: str, *packages: str) -> None:
    gateway = rattler.Gateway(cache_dir=Path(cache))
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(CHANNELS, packages, gateway, virtual_packages=machine)
    [builds] = await gateway.query(CHANNELS, ["linux-64"], [bare], recursive=False)
    records.append(max(builds, key=lambda build: build.build_number))
    await rattler.install(records, prefix, cache_dir=Path(cache), show_progress=False)


asyncio.run(create(*sys.argv[1:]))
