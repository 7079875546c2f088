"""A real Chromium: the one on PATH, or else Debian's, unpacked into the cache on first use."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from tests.labs.programs import installing, unpack_debs

_PACKAGES = ("chromium", "chromium-common", "fonts-dejavu-core")
_PROGRAM = "usr/lib/chromium/chromium"
_FLAGS = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)


@contextmanager
def chromium() -> Iterator[Browser]:
    program, environment = shutil.which("chromium"), {}
    if program is None:
        root = _unpacked()
        program, environment = str(root / _PROGRAM), _environment(root)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program, args=_FLAGS, env={**os.environ, **environment}
        )
        try:
            yield browser
        finally:
            browser.close()


def _unpacked() -> Path:
    with installing("browser", with_micromamba=False) as cache:
        root = cache / "root"
        if not _is_usable(root):
            unpack_debs(cache, *_PACKAGES)
            # Written last, so that it also marks the folder as complete.
            (root / "fonts.conf").write_text(
                f"<fontconfig><dir>{root}/usr/share/fonts</dir>"
                f"<cachedir>{cache}/fonts</cachedir></fontconfig>"
            )
    return root


def _is_usable(root: Path) -> bool:
    """The cache holds only the libraries that the machine lacked then, and others may have gone."""
    if not (root / "fonts.conf").exists():
        return False
    started = subprocess.run(
        [root / _PROGRAM, "--version"], env=_environment(root), capture_output=True
    )
    return started.returncode == 0


def _environment(root: Path) -> dict[str, str]:
    patterns = ("usr/lib/*-linux-gnu*", "lib/*-linux-gnu*", "usr/lib/*/pulseaudio")
    libraries = [str(path) for pattern in patterns for path in root.glob(pattern)]
    return {
        "LD_LIBRARY_PATH": os.pathsep.join(libraries),
        "FONTCONFIG_FILE": str(root / "fonts.conf"),
    }
