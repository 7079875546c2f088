"""`roost convert`."""

import os
import re
import sys
from typing import Literal

import click

from roost.cli.exits import ExitCode, Failure


def _check_name(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    """It is written into rules, where any other character could change their meaning."""
    if name is not None and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", name):
        raise click.BadParameter("a name has only letters, digits, `-`, `_` and `.`.")
    return name


@click.command("convert")
@click.option(
    "-f",
    "--file",
    "files",
    multiple=True,
    required=True,
    metavar="PATH",
    help="Compose files or Kubernetes manifests: a file, a folder, or - for standard input. "
    "Repeatable.",
)
@click.option(
    "--to",
    "target",
    required=True,
    type=click.Choice(["kubernetes", "compose", "labels"]),
    help="Manifests; a Compose file with x-roost; or one whose rules stock tools carry.",
)
@click.option(
    "-p",
    "--stack",
    metavar="NAME",
    callback=_check_name,
    help="The stack or Compose project's name.",
)
@click.option(
    "-n", "--namespace", metavar="NAME", callback=_check_name, help="For manifests that name none."
)
@click.option(
    "--as",
    "run_as",
    type=click.Choice(["stack", "engines"]),
    help="How a Compose file is run. By default as a stack if any service has `deploy:`.",
)
@click.option(
    "--profile",
    "profiles",
    multiple=True,
    metavar="NAME",
    help="A Compose profile to enable, for --to kubernetes. Repeatable.",
)
@click.option(
    "--env-file",
    "env_files",
    multiple=True,
    metavar="FILE",
    help="Variables for Compose files, in place of .env. Repeatable.",
)
@click.option(
    "-o",
    "--output",
    type=click.Choice(["yaml", "json"]),
    default="yaml",
    show_default=True,
    help="The form of the result.",
)
def command(
    files: tuple[str, ...],
    target: str,
    stack: str | None,
    namespace: str | None,
    run_as: Literal["stack", "engines"] | None,
    profiles: tuple[str, ...],
    env_files: tuple[str, ...],
    output: str,
) -> None:
    """Write the placement rules in another dialect, or as labels that stock tools carry.

    The result goes to standard output, and no file is changed. A rule that is only approximated
    gets a warning. One that the target can't say ends the command with 2.

    \b
    Examples:
      roost convert -f compose.yml --to kubernetes -n shop > shop.yaml
      roost convert -f manifests/ --to compose > stack.yml
      roost convert -f compose.yml --to labels -p shop | docker stack deploy -c - shop
    """
    import json

    from roost.cli.terminal import page_for, write_bytes
    from roost.formats.compose.writing import yaml_text
    from roost.formats.reading import Options
    from roost.intent.compose_conversion import convert
    from roost.intent.errors import CannotExpress
    from roost.intent.manifests_yaml import yaml_of
    from roost.report.reasons import write_notes, write_warnings

    options = Options(
        stack=stack,
        namespace=namespace,
        run_as=run_as,
        profiles=profiles,
        env_files=env_files,
        environ=dict(os.environ),
    )
    try:
        result = convert(files, target, options)
    except CannotExpress as error:
        raise Failure(ExitCode.BAD_INPUT, str(error)) from None
    page = page_for(sys.stderr, complete=True)
    write_warnings(page, result.warnings)
    if result.notes:
        write_notes(page, result.notes)
    sys.stderr.write(page.take())

    documents, is_compose = result.documents, target != "kubernetes"
    if output == "json":
        listed = {"apiVersion": "v1", "kind": "List", "items": documents}
        text = (
            json.dumps(documents[0] if is_compose else listed, indent=2, ensure_ascii=False) + "\n"
        )
    else:
        text = yaml_text(*documents) if is_compose else yaml_of(documents)
    write_bytes([text.encode(errors="surrogateescape")])
