"""Exit codes, and the one place where a failure becomes a message."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import click


class ExitCode(IntEnum):
    FINE = 0
    LEFT_OUT = 1
    BAD_INPUT = 2
    UNREACHABLE = 3
    OWN_FAULT = 70
    CANNOT_WRITE = 74
    INTERRUPTED = 130
    BROKEN_PIPE = 141


class Failure(Exception):
    """Ends a command with a message on standard error."""

    def __init__(self, code: ExitCode, message: str) -> None:
        super().__init__(message)
        self.code = code


def own_fault(what: str) -> Failure:
    return Failure(
        ExitCode.OWN_FAULT,
        f"roost: {what}. This is a fault in roost, not in your input. Please report it with the "
        "input and the output of the same command run with ROOST_DEBUG=1.",
    )


@contextmanager
def failures_as_exit_codes() -> Iterator[None]:
    try:
        yield
    except (click.ClickException, click.Abort, click.exceptions.Exit):
        raise
    except KeyboardInterrupt:
        click.echo("roost: interrupted.", err=True)
        raise click.exceptions.Exit(ExitCode.INTERRUPTED) from None
    except BrokenPipeError:
        discard_output()
        raise click.exceptions.Exit(ExitCode.BROKEN_PIPE) from None
    except Exception as error:
        from roost.model.wording import printable

        if os.environ.get("ROOST_DEBUG"):
            import traceback

            traceback.print_exc()
        failure = _as_failure(error)
        click.echo(printable(str(failure)), err=True)
        raise click.exceptions.Exit(failure.code) from None


@contextmanager
def ended_at_once_by_interrupt() -> Iterator[None]:
    """For work with nothing to undo. Python's own handler would wait for the solver to return."""
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def discard_output() -> None:
    """Python flushes standard output as it exits, which would fail again, and loudly."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _as_failure(error: Exception) -> Failure:
    from roost.model import InputError

    if isinstance(error, Failure):
        return error
    if isinstance(error, InputError):
        return Failure(ExitCode.BAD_INPUT, str(error))
    if isinstance(error, MemoryError):
        return Failure(ExitCode.OWN_FAULT, "roost: this input needs more memory than there is.")

    from roost.backends.swarm.errors import TROUBLES
    from roost.clients.docker import BadEndpoint
    from roost.clients.kube import KubeError
    from roost.engine import VerificationError
    from roost.inputs.live import UnclearCluster
    from roost.runtime import CannotListen

    if isinstance(error, ExceptionGroup):
        return _as_failure(error.exceptions[0])
    if isinstance(error, BadEndpoint | CannotListen | UnclearCluster):
        return Failure(ExitCode.BAD_INPUT, f"roost: {error}")
    if isinstance(error, VerificationError):
        return own_fault(f"the answer failed its check, so it is not shown or acted on: {error}")
    if isinstance(error, TROUBLES):
        return Failure(ExitCode.UNREACHABLE, f"roost: {' '.join(str(error).split())}")
    if isinstance(error, KubeError):
        said = "it doesn't accept these credentials" if error.status == 401 else error
        return Failure(ExitCode.UNREACHABLE, f"roost: Kubernetes refused: {said}")
    return own_fault(f"unexpected {type(error).__name__}: {error}")
