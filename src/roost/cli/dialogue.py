"""Talking to the person who runs a command that changes a cluster."""

import sys

import click

from roost.cli.exits import ExitCode, Failure
from roost.report.page import printable


def tell(text: str) -> None:
    click.echo(printable(text))


def tell_of_wait(holder: str) -> None:
    click.echo(printable(f"Waiting for {holder} to finish its step."), err=True)


def insist_on_yes(question: str, *, yes: bool) -> None:
    if yes:
        return
    click.echo(f"{question} [y/N] ", err=True, nl=False)
    answer = sys.stdin.readline()
    if answer.strip().lower() not in ("y", "yes"):
        hint = "" if answer else " With nobody to ask, add --yes."
        raise Failure(ExitCode.BAD_INPUT, f"Nothing was changed.{hint}")
