"""What a client is told when its request can't be met, or not in full."""

from roost.model import Reason


class ApiError(Exception):
    """Becomes an answer in the form that Docker gives its own errors."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.message = message


def worded(reason: Reason) -> str:
    return f"`{reason.origin.text}`: {reason.why}" if reason.origin.text else reason.why
