"""Where an engine listens and what it takes to get in, found as the `docker` command finds it."""

import hashlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar
from urllib.parse import unquote, urlsplit

import msgspec
from msgspec import Struct

from roost.clients.http.errors import UNREADABLE, BadEndpoint, without_secrets

DEFAULT_SOCKET = "/var/run/docker.sock"
_DEFAULT_PORT = 2375
_FORMS = "Write unix:///PATH, tcp://HOST:PORT or ssh://USER@HOST."
# ssh hands both to a shell in a ProxyCommand, and reads a leading dash as an option.
_HOST = re.compile(r"[\w:][\w.:%-]*", re.ASCII)
_USER = re.compile(r"\w[\w.@+-]*", re.ASCII)
_DEFAULT_CONTEXT = "default"
_Shape = TypeVar("_Shape")


@dataclass(frozen=True)
class Tls:
    """Paths of PEM files. With no authority, the system's are trusted."""

    authority: str | None = None
    certificate: str | None = None
    key: str | None = None
    verify: bool = True


@dataclass(frozen=True)
class Address:
    scheme: Literal["unix", "tcp", "ssh"]
    host: str = ""
    port: int | None = None
    user: str = ""
    path: str = ""
    """The socket, here or beyond ssh. Over TCP, a prefix of every request's path."""

    @property
    def host_and_port(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port is None else f"{host}:{self.port}"


@dataclass(frozen=True)
class Endpoint:
    """Raises `BadEndpoint` for a `url` that is not one of Docker's."""

    url: str
    tls: Tls | None = None
    """Used over TCP only."""
    context: str | None = None
    """The Docker context that this was read from."""

    def __post_init__(self) -> None:
        _parse(self.url)

    def __str__(self) -> str:
        return f"{self.url} (context {self.context})" if self.context else self.url

    @property
    def address(self) -> Address:
        return _parse(self.url)

    def cli_arguments(self) -> list[str]:
        """The flags that point the `docker` command here. They go before its subcommand."""
        if self.context:
            return ["--context", self.context]
        arguments = ["-H", self.url]
        if self.tls and self.address.scheme == "tcp":
            tls = self.tls
            files = {
                "--tlscacert": tls.authority,
                "--tlscert": tls.certificate,
                "--tlskey": tls.key,
            }
            arguments.append("--tlsverify" if tls.verify else "--tls")
            arguments += [f"{flag}={path}" for flag, path in files.items() if path]
        return arguments


def _parse(url: str) -> Address:
    if re.search(r":[^/]*@", url.partition("://")[2] or url):
        raise BadEndpoint("A Docker address can't hold a password. For ssh://, use a key.")
    shown = without_secrets(url)
    if not url.isprintable():
        raise BadEndpoint(f"The Docker address {shown!r} holds a control character.")
    if url.startswith("unix://"):
        return Address("unix", path=url.removeprefix("unix://") or DEFAULT_SOCKET)
    unusable = BadEndpoint(f"`{shown}` is not a Docker address that roost can use. {_FORMS}")
    try:
        parts = urlsplit(url if "://" in url else f"tcp://{url}")
        host, port, user = parts.hostname or "", parts.port, unquote(parts.username or "")
    except ValueError:
        raise unusable from None
    if parts.query or parts.fragment or (host and not _HOST.fullmatch(host)):
        raise unusable
    if parts.scheme == "tcp" and parts.netloc and "@" not in url:
        prefix = parts.path.rstrip("/")
        return Address("tcp", host or "localhost", port or _DEFAULT_PORT, path=prefix)
    if parts.scheme == "ssh" and host and (not user or _USER.fullmatch(user)):
        # Names in ssh's configuration keep their case, which `hostname` drops.
        written = parts.netloc.rpartition("@")[2].lstrip("[")[: len(host)]
        return Address("ssh", written, port, user, unquote(parts.path).rstrip("/"))
    raise unusable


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
