"""The `roost` command. Most subcommands are the `command` of the module with their name."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

import click

from roost import __version__
from roost.cli.exits import failures_as_exit_codes

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

COMMANDS = {
    "plan": "Show where every replica would run, and what is left out.",
    "explain": "Show node by node why a workload may or may not run there.",
    "check": "Show what will go wrong later: in a rollout, or when a node is lost.",
    "rebalance": "Show the fewest moves to a better placement, or make them.",
    "drain": "Show how to take nodes out with no downtime, or do it.",
    "size": "Show the cheapest nodes that hold the work, with a bound.",
    "snapshot": "Save a live cluster as a file for --cluster, with no credentials.",
    "convert": "Write the placement rules in another dialect, or as labels.",
    "deploy": "Deploy a stack to a Swarm, with its tasks where the plan has them.",
    "controller": "Keep a Swarm to its rules.",
    "gateway": "Be one Docker endpoint over several engines.",
    "scheduler": "Schedule the Kubernetes pods whose schedulerName is roost.",
    "status": "Show a Swarm's rules, met and unmet, and its pins.",
    "pause": "Stop the controller from touching a service, or any.",
    "resume": "End a pause.",
    "unpin": "Undo steering at once.",
    "rollback": "Go back to a service's previous spec.",
    "uninstall": "Take roost's labels and constraints out of a Swarm.",
    "schema": "Print the JSON Schema of an input or an output.",
    "completion": "Print the script for a shell's tab completion.",
}
_INCIDENTS = ("pause", "resume", "unpin", "rollback")


class _LazyGroup(click.Group):
    """Imports only the command that runs, so that start-up stays quick as commands are added."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in COMMANDS:
            is_incident = cmd_name in _INCIDENTS
            module = import_module(f"roost.cli.{'incidents' if is_incident else cmd_name}")
            command: click.Command = getattr(module, f"{cmd_name}_" * is_incident + "command")
            return command
        if ctx.resilient_parsing or cmd_name.startswith("-"):
            return None
        from roost.formats.suggest import did_you_mean

        hint = did_you_mean(cmd_name, COMMANDS)
        raise click.UsageError(f"No such command `{cmd_name}`.{hint}", ctx)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        names = [name for name in COMMANDS if name.startswith(incomplete)]
        flags = click.Command.shell_complete(self, ctx, incomplete)
        return [CompletionItem(name, help=COMMANDS[name]) for name in names] + flags

    def invoke(self, ctx: click.Context) -> object:
        with failures_as_exit_codes():
            return super().invoke(ctx)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="roost %(version)s")
def main() -> None:
    """Decide where containers run, and say why.

    \b
    Example:
      roost plan -f compose.yml --cluster cluster.yml
    """
    # roost does no linear algebra, and NumPy's idle threads for it cost time and memory.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
