"""The real `docker compose`, which needs no engine to print a file's meaning."""

from pathlib import Path

from tests.labs.programs import cache_folder, require_commands, require_linux, run

VERSION = "5.5.1"


def install_compose() -> Path:
    """The pinned docker-compose program, fetched from conda-forge on first use."""
    prefix = cache_folder("compose")
    if not any(prefix.glob(f"conda-meta/docker-compose-{VERSION}-*.json")):
        require_linux()
        require_commands("micromamba")
        package = f"docker-compose={VERSION}"
        run("micromamba", "create", "-q", "-y", "-p", prefix, "-c", "conda-forge", package)
    return prefix / "bin" / "docker-compose"
