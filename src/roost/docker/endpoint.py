"""Where an engine listens, and what it takes to get in."""

import re
from dataclasses import dataclass
from typing import Literal
from urllib.parse import unquote, urlsplit

from roost.wire.errors import BadEndpoint, without_secrets

DEFAULT_SOCKET = "/var/run/docker.sock"
_DEFAULT_PORT = 2375
_FORMS = "Write unix:///PATH, tcp://HOST:PORT or ssh://USER@HOST."
# ssh hands both to a shell in a ProxyCommand, and reads a leading dash as an option.
_HOST = re.compile(r"[\w:][\w.:%-]*", re.ASCII)
_USER = re.compile(r"\w[\w.@+-]*", re.ASCII)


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
