"""How to reach one API server, and as whom."""

from typing import Protocol

from roost.wire.streams import Stream


class Access(Protocol):
    server: str
    """Its URL, which may have a path and has no credentials."""
    namespace: str
    """That of the context or the service account, or ""."""
    name: str
    """The context's, for messages."""

    async def connect(self) -> Stream:
        """Raises `OSError`."""

    async def headers(self) -> list[tuple[str, str]]:
        """Those that say who asks."""

    def renew(self) -> bool:
        """After a 401. False if asking again would send the same credentials."""
