"""Talking to the person who runs a command: pages, questions and the progress line."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Self, TextIO

import click

from roost.cli.exits import ExitCode, Failure, discard_output
from roost.model import RuleReason
from roost.model.wording import printable
from roost.report.page import Page
from roost.report.reasons import write_warnings

_NARROWEST, _WIDEST = 60, 120


def page_for(stream: TextIO, *, complete: bool) -> Page:
    import shutil  # It brings three compression libraries, which JSON has no need of.

    columns = shutil.get_terminal_size().columns
    return Page(
        min(max(columns, _NARROWEST), _WIDEST),
        colour=_is_terminal(stream) and not os.environ.get("NO_COLOR"),
        encoding=stream.encoding or "utf-8",
        complete=complete,
    )


def warn_of(warnings: Sequence[RuleReason], *, complete: bool) -> None:
    if warnings:
        page = page_for(sys.stderr, complete=complete)
        write_warnings(page, warnings)
        sys.stderr.write(page.take())


def write_page(page: Page) -> None:
    write_bytes([(page.take().rstrip("\n") + "\n").encode(page.encoding)])


def write_bytes(chunks: Iterable[bytes]) -> None:
    """JSON is UTF-8 whatever the terminal's encoding, so this goes under the text layer."""
    try:
        sys.stdout.buffer.writelines(chunks)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        discard_output()
        message = f"roost: the output can't be written: {error.strerror}."
        raise Failure(ExitCode.CANNOT_WRITE, message) from None


def _is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


class Progress:
    """A line that shows only on a terminal, and only once the work has taken a moment."""

    def __init__(self, stream: TextIO, stage: Callable[[], str], interval: float = 0.5) -> None:
        self._stage = stage
        self._stream = stream
        self._interval = interval
        self._finished = threading.Event()
        # A thread keeps the clock moving through steps that report nothing, such as reading.
        self._painter = threading.Thread(target=self._paint, daemon=True)

    def __enter__(self) -> Self:
        if _is_terminal(self._stream):
            self._painter.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._finished.set()
        if self._painter.is_alive():
            self._painter.join()

    def _paint(self) -> None:
        started = time.monotonic()
        painted = False
        while not self._finished.wait(self._interval):
            self._stream.write(f"\r{self._stage()} ({time.monotonic() - started:.0f} s)\x1b[K")
            self._stream.flush()
            painted = True
        if painted:
            self._stream.write("\r\x1b[K")
            self._stream.flush()


def tell(text: str) -> None:
    click.echo(printable(text))


def remark(text: str) -> None:
    """On standard error, beside a result that may be piped."""
    click.echo(printable(text), err=True)


def tell_of_wait(holder: str) -> None:
    remark(f"Waiting for {holder} to finish its step.")


def insist_on_yes(question: str, *, yes: bool) -> None:
    if yes:
        return
    click.echo(f"{printable(question)} [y/N] ", err=True, nl=False)
    answer = sys.stdin.readline()
    if answer.strip().lower() not in ("y", "yes"):
        hint = "" if answer else " With nobody to ask, add --yes."
        raise Failure(ExitCode.BAD_INPUT, f"Nothing was changed.{hint}")
