"""What a kubeconfig, or a pod's surroundings, say about a cluster and a user."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Pem:
    """A certificate or key, in a file or held here. `label` is what messages call it."""

    label: str
    path: str = ""
    data: bytes = field(default=b"", repr=False)

    def read(self) -> bytes:
        return read_file(self.path) if self.path else self.data


@dataclass(frozen=True)
class Cluster:
    server: str
    authority: Pem | None = None
    """With none, the system's authorities are trusted."""
    verify: bool = True
    server_name: str = ""
    proxy: str = field(default="", repr=False)
    plugin_settings: object = field(default=None, repr=False)


@dataclass(frozen=True)
class Plugin:
    """A program that prints an ExecCredential."""

    api_version: str
    command: str
    arguments: tuple[str, ...] = field(repr=False)
    environ: dict[str, str] = field(repr=False)
    interactive_mode: str
    wants_cluster: bool
    install_hint: str


@dataclass(frozen=True)
class User:
    token: str = field(default="", repr=False)
    token_file: str = ""
    certificate: Pem | None = None
    key: Pem | None = None
    plugin: Plugin | None = None
    impersonation: tuple[tuple[str, str], ...] = ()
    """As headers."""


def read_file(path: str) -> bytes:
    """Raises an `OSError` that names the file."""
    try:
        with open(path, "rb") as stream:
            return stream.read()
    except OSError as error:
        raise OSError(f"{path} can't be read: {error.strerror}") from None


def fits_a_header(text: str) -> bool:
    """To be asked first, since h11 quotes a value that it refuses."""
    return bool(text) and text.isprintable() and text == text.strip()
