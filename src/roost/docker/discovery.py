"""Finds the engine that the `docker` command would talk to."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from roost.docker.endpoint import DEFAULT_SOCKET, Endpoint, Tls
from roost.wire.errors import UNREADABLE, BadEndpoint

_DEFAULT_CONTEXT = "default"
_Shape = TypeVar("_Shape")


class _Settings(Struct, rename="camel"):
    current_context: str | None = None


class _Target(Struct):
    host: str = msgspec.field(default="", name="Host")
    skip_verify: bool = msgspec.field(default=False, name="SkipTLSVerify")


class _Context(Struct, rename="pascal"):
    endpoints: dict[str, _Target] = {}


def find_endpoint(
    host: str | None = None, context: str | None = None, environ: Mapping[str, str] = os.environ
) -> Endpoint:
    """Takes a flag, else DOCKER_HOST, DOCKER_CONTEXT, the current context, the default socket."""
    if host and context:
        raise BadEndpoint("Give either -H or --docker-context, not both.")
    home = Path(environ.get("HOME") or os.path.expanduser("~"))
    folder = Path(environ.get("DOCKER_CONFIG") or home / ".docker")
    url = (host or environ.get("DOCKER_HOST") or "").strip()
    if not context and not url:
        context = environ.get("DOCKER_CONTEXT") or _current_context(folder)
    if context and context != _DEFAULT_CONTEXT:
        return _from_context(context, folder)
    return Endpoint(url or f"unix://{DEFAULT_SOCKET}", _tls_from(environ, folder))


def _current_context(folder: Path) -> str | None:
    settings = _read(folder / "config.json", _Settings)
    return settings.current_context if settings else None


def _from_context(name: str, folder: Path) -> Endpoint:
    digest = hashlib.sha256(os.fsencode(name)).hexdigest()
    stored = _read(folder / "contexts" / "meta" / digest / "meta.json", _Context)
    if stored is None:
        raise BadEndpoint(f"There is no Docker context `{name}`. `docker context ls` lists them.")
    target = stored.endpoints.get("docker")
    if target is None or not target.host:
        raise BadEndpoint(f"The Docker context `{name}` names no engine.")
    files = folder / "contexts" / "tls" / digest / "docker"
    authority, certificate, key = (_if_there(files / f"{n}.pem") for n in ("ca", "cert", "key"))
    uses_tls = authority or certificate or target.skip_verify
    tls = Tls(authority, certificate, key, verify=not target.skip_verify) if uses_tls else None
    return Endpoint(target.host, tls, name)


def _tls_from(environ: Mapping[str, str], folder: Path) -> Tls | None:
    verify = bool(environ.get("DOCKER_TLS_VERIFY"))
    if not verify and not environ.get("DOCKER_TLS"):
        return None
    files = Path(environ.get("DOCKER_CERT_PATH") or folder)
    # A missing ca.pem must be an error later, not a reason to trust every public authority.
    authority = str(files / "ca.pem") if verify else None
    return Tls(authority, _if_there(files / "cert.pem"), _if_there(files / "key.pem"), verify)


def _if_there(path: Path) -> str | None:
    return str(path) if os.path.exists(path) else None


def _read(path: Path, shape: type[_Shape]) -> _Shape | None:
    try:
        return msgspec.json.decode(path.read_bytes().strip() or b"{}", type=shape)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise BadEndpoint(f"{path}: This can't be read: {error.strerror}.") from None
    except UNREADABLE as error:
        raise BadEndpoint(f"{path}: This is not as Docker writes it: {error}.") from None
