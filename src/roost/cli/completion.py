"""`roost completion`."""

import click
from click.shell_completion import get_completion_class


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print the script that makes a shell complete roost's commands, flags and files.

    Put the line for your shell in its start-up file. Bash must be 4.4 or newer.

    \b
    Examples:
      eval "$(roost completion bash)"
      eval "$(roost completion zsh)"
      roost completion fish | source
    """
    completer = get_completion_class(shell)
    assert completer is not None
    click.echo(completer(context.find_root().command, {}, "roost", "_ROOST_COMPLETE").source())
