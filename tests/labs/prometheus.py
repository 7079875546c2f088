"""A real promtool: the one on PATH, or else Debian's, unpacked into the cache on first use."""

import shutil
from pathlib import Path

from tests.labs.programs import LabUnavailable, installing, unpack_debs


def promtool() -> Path:
    if found := shutil.which("promtool"):
        return Path(found)
    with installing("prometheus", with_micromamba=False) as cache:
        program = cache / "promtool"
        if not program.exists():
            try:
                unpack_debs(cache, "promtool")
            except LabUnavailable:  # It is a package of its own only since Debian 13.
                unpack_debs(cache, "prometheus")
            (cache / "root/usr/bin/promtool").rename(program)
            shutil.rmtree(cache / "root")
    return program
