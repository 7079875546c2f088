"""Processor architectures, which Go and Kubernetes name in one way and `uname` in another."""

_UNAME_BY_GO = {"amd64": "x86_64", "arm64": "aarch64", "arm": "armv7l", "386": "i686"}
_GO_BY_UNAME = {uname: go for go, uname in _UNAME_BY_GO.items()} | {"armv6l": "arm", "i386": "386"}
# Each is one architecture, as images name it and as nodes report it.
_FAMILIES = (
    frozenset(("amd64", "x86_64", "x86-64")),
    frozenset(("arm64", "aarch64")),
    frozenset(("386", "i386", "i686")),
    frozenset(("arm", "armhf", "armel", "armv5l", "armv6l", "armv7l", "armv8l")),
)


def uname_arch(name: str) -> str:
    return _UNAME_BY_GO.get(name, name)


def go_arch(name: str) -> str:
    return _GO_BY_UNAME.get(name, name)


def spellings_of(name: str) -> frozenset[str] | None:
    return next((family for family in _FAMILIES if name in family), None)
