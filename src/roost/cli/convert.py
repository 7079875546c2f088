"""`roost convert`."""

import os
import re
import sys
from typing import Literal

import click

from roost.cli import options
from roost.cli.exits import ExitCode, Failure


def _check_name(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    """It is written into rules, where any other character could change their meaning."""
    if name is not None and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", name):
        raise click.BadParameter("a name has only letters, digits, `-`, `_` and `.`.")
    return name


@click.command("convert")
@options.files(required=True)
@click.option(
    "--to",
    "target",
    required=True,
    type=click.Choice(["kubernetes", "compose", "labels"]),
    help="Manifests; a Compose file with x-roost; or one whose rules stock tools carry.",
)
@options.places(_check_name)
@options.compose
@options.output("yaml", "json")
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

    from roost.api.checks import CannotExpress
    from roost.cli.terminal import page_for, write_bytes
    from roost.convert.files import convert
    from roost.formats.compose.writing import yaml_text
    from roost.formats.reading import ReadOptions
    from roost.formats.yaml_writer import yaml_of
    from roost.report.as_json import without_controls
    from roost.report.reasons import write_notes, write_warnings

    reading = ReadOptions(
        stack=stack,
        namespace=namespace,
        run_as=run_as,
        profiles=profiles,
        env_files=env_files,
        environ=dict(os.environ),
    )
    try:
        result = convert(files, target, reading)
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
        text = json.dumps(documents[0] if is_compose else listed, indent=2, ensure_ascii=False)
        write_bytes([without_controls(text.encode(errors="surrogateescape")), b"\n"])
    else:
        text = yaml_text(*documents) if is_compose else yaml_of(documents)
        write_bytes([text.encode(errors="surrogateescape")])
