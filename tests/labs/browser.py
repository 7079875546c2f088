"""A real Chromium: the one on PATH, or else Debian's, unpacked into the cache on first use."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from tests.labs.programs import LabUnavailable, cache_folder, require_commands, require_linux, run

_PACKAGES = ("chromium", "chromium-common", "fonts-dejavu-core")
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
        program = str(root / "usr/lib/chromium/chromium")
        patterns = ("usr/lib/*-linux-gnu*", "lib/*-linux-gnu*", "usr/lib/*/pulseaudio")
        libraries = [str(path) for pattern in patterns for path in root.glob(pattern)]
        environment = {
            "LD_LIBRARY_PATH": os.pathsep.join(libraries),
            "FONTCONFIG_FILE": str(root / "fonts.conf"),
        }
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program, args=_FLAGS, env={**os.environ, **environment}
        )
        try:
            yield browser
        finally:
            browser.close()


def _unpacked() -> Path:
    """Chromium and the libraries that this machine lacks. Nothing is installed on the system."""
    cache = cache_folder("browser")
    root = cache / "root"
    if (root / "fonts.conf").exists():
        return root
    require_linux()
    require_commands("apt-get", "dpkg")
    for folder in ("debs/partial", "lists/partial", "root"):
        (cache / folder).mkdir(parents=True, exist_ok=True)
    settings = (
        f"Dir::Cache::archives={cache}/debs",
        f"Dir::State::lists={cache}/lists",
        "Dir::Cache::pkgcache=",
        "Dir::Cache::srcpkgcache=",
        "Debug::NoLocking=1",
        "APT::Sandbox::User=root",
    )
    apt = ("apt-get", "-qq", *(word for setting in settings for word in ("-o", setting)))
    fetch = ("install", "-y", "--download-only", "--reinstall", "--no-install-recommends")
    try:
        run(*apt, "update")
        run(*apt, *fetch, *_PACKAGES)
    except RuntimeError as error:
        raise LabUnavailable(f"Debian's chromium can't be fetched: {error}") from error
    for package in sorted(cache.glob("debs/*.deb")):
        run("dpkg", "-x", package, root)
    shutil.rmtree(cache / "debs")
    # Written last, so that it also marks the folder as complete.
    (root / "fonts.conf").write_text(
        f"<fontconfig><dir>{root}/usr/share/fonts</dir>"
        f"<cachedir>{cache}/fonts</cachedir></fontconfig>"
    )
    return root
