"""A fresh checkout on the emulated board, whose Python can be made to lack things."""

import os
import shutil
import subprocess

from tests.labs.arm import ROOT

# A module that is None in `sys.modules` can't be found.
SITE = """
import os, platform, sys
sys.modules.update(dict.fromkeys({lacking!r}))
real = os.uname()
os.uname = lambda: os.uname_result((*real[:4], {kernel!r}))
platform.machine = lambda: {kernel!r}
"""


class Board:
    def __init__(self, programs, folder, *, lacking=(), kernel="armv7l"):
        self.checkout = folder / "checkout"
        for name in ("scripts", "src", "examples"):
            shutil.copytree(ROOT / name, self.checkout / name)
        for name in ("pyproject.toml", "requirements-dev.txt", "README.md", "LICENSE"):
            shutil.copy(ROOT / name, self.checkout)
        self.site = folder / "site"
        self.site.mkdir()
        (self.site / "sitecustomize.py").write_text(SITE.format(lacking=lacking, kernel=kernel))
        self._environ = {
            "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(self.site),
            "PYTHONNOUSERSITE": "1",
            "PIP_NO_CACHE_DIR": "1",
        }

    def run(self, program, *arguments, **environ):
        command, environ = [self.checkout / program, *arguments], self._environ | environ
        return subprocess.run(
            command, cwd=self.checkout, env=os.environ | environ, capture_output=True, text=True
        )
