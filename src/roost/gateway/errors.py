"""What a client is told when its request can't be met."""


class ApiError(Exception):
    """Becomes an answer in the form that Docker gives its own errors."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
