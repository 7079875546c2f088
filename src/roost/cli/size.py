"""`roost size`."""

import click

from roost.cli import options
from roost.cli.exits import ExitCode
from roost.cli.inputs import Inputs, TakesFiles, with_inputs


@click.command("size", cls=TakesFiles)
@with_inputs("cluster")
@click.option(
    "--types",
    type=options.PATH,
    multiple=True,
    metavar="FILE",
    help="Node types for sale: CSV, YAML or JSON. Repeatable. Without it, the cluster's own kinds.",
)
@click.option(
    "--zones",
    multiple=True,
    metavar="A,B,C",
    help="Where new nodes may stand. By default the cluster's zones.",
)
@click.option(
    "--survive",
    multiple=True,
    metavar="node|LABEL",
    help="Leave room for the loss of any node, or any domain of a label. Repeatable.",
)
@click.option("--keep", is_flag=True, help="Only add nodes, and move nothing.")
def command(
    inputs: Inputs,
    types: tuple[str, ...],
    zones: tuple[str, ...],
    survive: tuple[str, ...],
    keep: bool,
) -> None:
    """Show the cheapest nodes that hold the work, and a price that no answer can beat.

    With --types and no cluster, it starts from no nodes. It buys and changes nothing. Exits with 0
    if every replica has a place, 1 if not, 2 for bad input, and 3 if the cluster can't be read.

    \b
    Examples:
      roost size -f compose.yml --types types.csv
      helm template ./chart | roost size -f - --types types.csv --zones a,b,c --survive zone
      roost size -f k8s/ --types types.csv --at max -o cluster > cluster.yml
      roost size --kube-context prod --types types.csv
    """
    from roost.cli.planning import Planning
    from roost.cli.showing import show_size
    from roost.formats.sources import read_sources
    from roost.formats.types_file import read_types

    addresses = inputs.host, inputs.docker_context, inputs.kubeconfig, inputs.kube_context
    is_afresh = bool(types) and not inputs.clusters and not any(addresses)
    if is_afresh and not inputs.files:
        raise click.UsageError(
            "With --types, a cluster is read only if it is named. Give the work with -f, or name a "
            "cluster with --kube-context, -H or --cluster."
        )
    for_sale = read_types(each for path in types for each in read_sources(path)) if types else None
    planning = Planning(inputs, has_no_cluster=is_afresh)
    problem = planning.read(warns=False)
    from roost.analysis.size import posed

    named = [zone for each in zones for zone in map(str.strip, each.split(",")) if zone]
    problem, request = posed(problem, for_sale, named, survive, keep=keep)
    planning.warn(problem)
    found = planning.size(problem, request)
    with_running = bool(found.present or survive or not found.is_easy)
    show_size(inputs, found, planning.seconds, is_priced=bool(types), with_running=with_running)
    if not found.is_complete:
        raise click.exceptions.Exit(ExitCode.LEFT_OUT)
