"""What can go wrong in talking to Docker."""


class BadEndpoint(ValueError):
    """An address or a context that can't be used, whatever state the engine is in."""


class Unreachable(Exception):
    """No usable answer came. If the request was a write, it may still have been made."""


class DockerError(Exception):
    """Docker answered, and refused."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(status, message)
        self.status = status
        self.message = message

    def __str__(self) -> str:
        return self.message

    @property
    def is_stale(self) -> bool:
        """Whether someone else wrote the object first. Docker says so with a 500, not a 409."""
        return "update out of sequence" in self.message
