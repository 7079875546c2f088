"""The real `docker compose`, and the `docker-compose` 1.29 that came before it."""

import sys
from pathlib import Path

from tests.labs.programs import installing, require_commands, require_linux, run

VERSION = "5.5.1"
# Its own pins no longer install, and it fails with version 7 of `docker`. Only ssh needs more.
_COMPOSE_1 = """
    docker-compose==1.29.2 docker==6.1.3 requests==2.31.0 jsonschema==3.2.0 PyYAML==6.0.5
    attrs==26.1.0 certifi==2026.10.19.post1 charset-normalizer==3.5.3 distro==1.9.0
    dockerpty==0.4.1 docopt==0.6.2 idna==3.22 packaging==26.4 pyrsistent==0.20.0
    python-dotenv==1.2.4 six==1.17.0 texttable==1.7.5 urllib3==2.8.1 websocket-client==0.59.0
    setuptools==65.5.0
"""


def install_compose() -> Path:
    """The pinned docker-compose program, fetched from conda-forge on first use."""
    with installing("compose") as prefix:
        if not any(prefix.glob(f"conda-meta/docker-compose-{VERSION}-*.json")):
            require_linux()
            require_commands("micromamba")
            package = f"docker-compose={VERSION}"
            run("micromamba", "create", "-q", "-y", "-p", prefix, "-c", "conda-forge", package)
    return prefix / "bin" / "docker-compose"


def install_compose_1() -> Path:
    """docker-compose 1.29.2 in an environment of its own, fetched from PyPI on first use."""
    with installing("compose-1") as prefix:
        receipt = prefix / "installed.txt"
        if not receipt.exists() or receipt.read_text() != _COMPOSE_1:
            run(sys.executable, "-m", "venv", "--clear", prefix)
            run(prefix / "bin" / "pip", "install", "--quiet", "--no-deps", *_COMPOSE_1.split())
            receipt.write_text(_COMPOSE_1)
    return prefix / "bin" / "docker-compose"
