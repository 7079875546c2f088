"""What can go wrong in talking to Docker."""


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
