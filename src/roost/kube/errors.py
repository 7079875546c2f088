"""An API server's refusals."""

from roost.wire.caller import Answer, Call


class KubeError(Exception):
    """The API server answered, and refused."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(status, message)
        self.status, self.message = status, message

    def __str__(self) -> str:
        return self.message


def refusal(call: Call, answer: Answer) -> KubeError:
    # A proxy's error page may quote the request.
    if token := dict(call.headers).get("Authorization", "").removeprefix("Bearer "):
        answer = answer._replace(body=answer.body.replace(token.encode(), b"..."))
    silence = f"the API server answered with status {answer.status}"
    return KubeError(answer.status, answer.complaint() or silence)
