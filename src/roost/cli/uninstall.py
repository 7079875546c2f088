"""`roost uninstall`."""

import click

from roost.cli.exits import ExitCode, Failure
from roost.cli.options import with_docker
from roost.cli.terminal import insist_on_yes, remark, tell, tell_of_wait
from roost.clients.blocking import run_with_client
from roost.clients.docker import DockerClient, Endpoint


@click.command("uninstall")
@with_docker
@click.option("--dry-run", is_flag=True, help="Show what would go, and change nothing.")
@click.option("-y", "--yes", is_flag=True, help="Don't ask.")
def command(endpoint: Endpoint, dry_run: bool, yes: bool) -> None:
    """Take roost's labels, constraints and configs out of a Swarm, restarting nothing.

    Stop the controller first. Labels and variables of containers stay, since to change them would
    restart tasks.

    \b
    Example:
      roost uninstall --dry-run
    """
    from roost.backends.swarm import removal
    from roost.backends.swarm.lease import Lease
    from roost.backends.swarm.shared_state import read_shared_state
    from roost.backends.swarm.view import Observer, held_volumes, workload_name
    from roost.backends.swarm.writer import Writer

    async def refuse_beside_a_controller(client: DockerClient) -> None:
        if (await read_shared_state(client)).has_controller(client.now()):
            remark("A controller was heard from just now. Waiting to see whether it still runs.")
        if await removal.has_live_controller(client):
            problem = "A controller is alive, and would put things back. Stop it first."
            raise Failure(ExitCode.UNREACHABLE, problem)

    if not dry_run:
        run_with_client(endpoint, refuse_beside_a_controller)
    view = run_with_client(endpoint, lambda client: Observer(client).look())
    traces = removal.find_traces(view)
    tell("To be removed:")
    for service in traces.services:
        everywhere = service.spec.mode.global_service is not None
        outcome = "; it may then start on more nodes" if everywhere else ""
        if held_volumes(view.workloads[workload_name(service)]):
            outcome = "; Swarm may then restart it on an empty volume, unless you constrain it"
        tell(f"  service {service.spec.name}: roost's labels and constraints{outcome}")
    for node_id, labels in traces.node_labels.items():
        tell(f"  node {view.node_name(node_id)}: {', '.join(labels)}")
    tell("  configs: any that hold roost's pauses and the specs for `roost rollback`")
    for sentence in traces.kept:
        tell(f"Not now: {sentence}.")
    if dry_run:
        return
    insist_on_yes("Remove these? No rule of roost's holds afterwards.", yes=yes)

    async def uninstall(client: DockerClient) -> list[str]:
        await refuse_beside_a_controller(client)  # One may have started during the question.
        lease = Lease(client, "uninstall")
        async with lease.held(tell_of_wait):
            kept = await removal.clean_up(Writer(client, lease))
        await removal.remove_configs(client)
        return kept

    if kept := run_with_client(endpoint, uninstall):
        raise Failure(ExitCode.UNREACHABLE, f"Not all could be removed: {'; '.join(kept)}.")
    tell("roost is out of this Swarm.")
    after = run_with_client(endpoint, lambda client: Observer(client).look())
    for name in sorted(after.with_rules):
        service_name = after.services[name].spec.name
        tell(f"{service_name} has rules in its containers; to remove those would restart it.")
