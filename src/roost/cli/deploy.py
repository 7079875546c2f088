"""`roost deploy`."""

import math
import os
import re
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from roost.cli import options
from roost.cli.exits import ExitCode, Failure
from roost.cli.options import with_docker
from roost.clients.blocking import run_with_client

if TYPE_CHECKING:
    from roost.backends.swarm.deploy import Proposal
    from roost.backends.swarm.shared_state import SharedState
    from roost.clients.docker import DockerClient, Endpoint

_GO_FLAG = re.compile(r"(--detach|-d|--prune|--quiet|-q|--with-registry-auth)=(\w+)")
_GO_BOOLEANS = {"1": True, "t": True, "true": True, "0": False, "f": False, "false": False}
_PLANS_FLAGS = ("-f", "--file", "--stack")
_AS_IN = "It is written as `docker stack deploy` is: roost deploy -c FILE STACK"


class _DockerStyle(click.Command):
    """Takes `--detach=false` and the like, as `docker` does."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        plain = []
        for argument in args:
            flag = _GO_FLAG.fullmatch(argument)
            if flag is None or flag[2].lower() not in _GO_BOOLEANS:
                plain.append(argument)
            elif _GO_BOOLEANS[flag[2].lower()]:
                plain.append(flag[1])
        try:
            return super().parse_args(ctx, plain)
        except click.NoSuchOption as error:
            if error.option_name not in _PLANS_FLAGS:
                raise
            raise click.UsageError(f"`deploy` has no {error.option_name}. {_AS_IN}", ctx) from None


def _check_name(_: click.Context, __: click.Parameter, name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]*", name):
        hint = f" {name} is a file, which needs -c." if os.path.isfile(name) else ""
        raise click.BadParameter(f"a stack's name has letters, digits, `-` and `_`.{hint}")
    return name


@click.command("deploy", cls=_DockerStyle)
@click.argument("name", metavar="STACK", callback=_check_name)
@click.option(
    "-c",
    "--compose-file",
    "files",
    type=options.PATH,
    multiple=True,
    required=True,
    metavar="FILE",
    help="A Compose file, or - for standard input. Repeatable.",
)
@click.option("--prune", is_flag=True, help="Remove the stack's services that the files lack.")
@click.option("--with-registry-auth", is_flag=True, help="Send registry credentials to the nodes.")
@click.option(
    "--resolve-image",
    type=click.Choice(["always", "changed", "never"]),
    default="always",
    show_default=True,
    help="When to ask the registry for an image's digest and platforms.",
)
@click.option("-d", "--detach", is_flag=True, help="Return once no more steering is needed.")
@click.option("-q", "--quiet", is_flag=True, help="Show only warnings and errors.")
@click.option("--dry-run", is_flag=True, help="Show the plan, and change nothing.")
@click.option("--force", is_flag=True, help="Go on even if replicas are left out.")
@click.option(
    "--timeout",
    type=click.IntRange(0, 10**9),
    default=300,
    show_default=True,
    metavar="SECONDS",
    help="How long to wait for the tasks; 0 for no limit.",
)
@with_docker
def command(
    name: str,
    files: tuple[str, ...],
    prune: bool,
    with_registry_auth: bool,
    resolve_image: str,
    detach: bool,
    quiet: bool,
    dry_run: bool,
    force: bool,
    timeout: int,
    endpoint: "Endpoint",
) -> None:
    """Deploy a stack as `docker stack deploy` does, with its tasks where the plan has them.

    Exits with 0 once the tasks run, 1 if replicas are left out or don't start, 2 for bad input,
    and 3 if the Swarm can't be reached or refuses.

    \b
    Examples:
      roost deploy -c compose.yml shop
      roost deploy -c compose.yml -c prod.yml --prune --dry-run -H ssh://me@pi shop
    """
    from msgspec.structs import replace

    from roost.backends.swarm.deploy import (
        Deployment,
        DockerCli,
        DockerCliFailure,
        Proposal,
        Session,
        load_stack,
    )
    from roost.backends.swarm.deploy.watchdog import Watchdog
    from roost.backends.swarm.shared_state import read_shared_state
    from roost.backends.swarm.view import Observer
    from roost.cli.terminal import remark
    from roost.formats.sources import Source, read_sources, read_text

    paths = [
        path for each in files for path in ([each] if os.path.exists(each) else each.split(","))
    ]
    sources = [read_sources(p)[0] if p == "-" else Source(p, read_text(p)) for p in paths]
    stack = load_stack(name, sources, dict(os.environ))
    stock = DockerCli(
        connection=endpoint.cli_arguments(),
        environ=dict(os.environ),
        prune=prune,
        with_registry_auth=with_registry_auth,
        resolve_image=resolve_image,
    )

    def say(line: str) -> None:
        if not quiet:
            with suppress(OSError):  # The deploy must get to its end with no terminal too.
                remark(line)

    def warn(line: str) -> None:
        with suppress(OSError):
            remark(f"warning: {line}")

    async def work(client: "DockerClient") -> list[str]:
        proposal = Proposal(stack, await Observer(client).look(), prune=prune)
        if refusal := await stock.refusal(stack.render({})):
            raise Failure(ExitCode.BAD_INPUT, f"{sources[0].file}: docker refuses it: {refusal}")
        shared = await read_shared_state(client)

        def approve(proposal: Proposal) -> None:
            _show(proposal, shared, with_plan=not quiet or bool(proposal.impossible))
            _refuse_if_impossible(proposal, force=force)

        approve(proposal)
        if dry_run:
            return []
        session = Session(client, "deploy")
        with Watchdog(endpoint, session.lease.holder) as watchdog:
            watched = replace(stock, inherits=(watchdog.pipe,))
            deployment = Deployment(
                session,
                proposal,
                lambda extras: watched.deploy(client, stack, extras, say),
                say=say,
                warn=warn,
            )
            try:
                return await deployment.run(approve, detach=detach, timeout=timeout or math.inf)
            finally:
                if deployment.is_tidy:
                    watchdog.dismiss()

    try:
        failures = run_with_client(endpoint, work)
    except DockerCliFailure as error:
        raise Failure(ExitCode.UNREACHABLE, f"roost: {error}") from None
    for failure in failures:
        remark(f"roost: {failure}")
    if failures:
        raise click.exceptions.Exit(ExitCode.LEFT_OUT)


def _show(proposal: "Proposal", shared: "SharedState", *, with_plan: bool) -> None:
    from roost.backends.swarm.deploy.warnings import data_notes, deploy_warnings
    from roost.cli.terminal import page_for, warn_of, write_page
    from roost.report.changes import outcomes_to_show
    from roost.report.plan import plan_summary
    from roost.report.summary_table import write_summary

    problem, plan = proposal.problem, proposal.plan
    if with_plan:
        page = page_for(sys.stdout, complete=True)
        write_summary(page, problem, plan_summary(problem, plan, outcomes_to_show(problem, plan)))
        for note in data_notes(proposal):
            page.say(note)
        write_page(page)
    warnings = [*problem.warnings, *deploy_warnings(proposal, shared)]
    if with_plan and warnings:
        click.echo(err=True)
    warn_of(warnings, complete=True)


def _refuse_if_impossible(proposal: "Proposal", *, force: bool) -> None:
    from roost.inputs.admission import with_port_clashes
    from roost.model.wording import some_of

    for workload in with_port_clashes(proposal.problem.workloads):
        if workload.given and (clash := workload.refusal):
            where = clash.origin.place or "roost"
            said = f"{where}: nothing was deployed, since {workload.name} would be refused"
            raise Failure(ExitCode.LEFT_OUT, f"{said}: {clash.why}. Fix: {clash.fix}.")
    if proposal.impossible and not force:
        raise Failure(
            ExitCode.LEFT_OUT,
            f"roost: nothing was deployed, since {some_of(proposal.impossible)} can't have every "
            "replica within the hard rules. With --force, those that don't fit stay pending.",
        )
