"""Talking to the person who runs a command that changes a cluster."""

import sys

import click

from roost.cli.exits import ExitCode, Failure
from roost.report.page import printable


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
