"""A Compose service as a workload with no rules yet: its kind, and what each replica books."""

from collections.abc import Callable, Collection
from contextlib import suppress

from roost import model
from roost.api import checks
from roost.api.container import GPU, Options, template_of
from roost.api.kubernetes.pod_spec import Json
from roost.api.nodes import Effect, Node
from roost.api.updates import Rolling
from roost.api.workloads import OWN_LABEL, DaemonSet, Job, Workload, Written
from roost.convert.to_kubernetes.rules import dns_name
from roost.formats.compose import Item
from roost.formats.compose.ports import parse_port
from roost.model import InputError, Origin, keys

_GPU_NAMES = ("gpu", "gpus", "nvidia-gpu")
_UNITS = (("Ti", 2**40), ("Gi", 2**30), ("Mi", 2**20), ("Ki", 2**10), ("", 1))
_MILLI = model.NANO // 1000


def cannot(origin: Origin, why: object) -> InputError:
    reason = str(why).removesuffix(".")
    return InputError(origin, f"`{origin.text}` can't be written for Kubernetes: {reason}.")


def bare_workload(
    service: model.WorkloadInfo,
    item: Item,
    picked_by: Collection[str],
    warn: Callable[[Origin, str], None],
) -> Written:
    """`picked_by` has the attributes that some rule selects on. Only those labels are kept."""
    name, origin = dns_name(service.name), service.origin.saying(service.name)
    if name != service.name:
        warn(origin, f"it is called `{name}` there, since a name must be a DNS label")
    options: Options = {
        "image": item.at("image").text.strip() or name,
        "labels": _labels(service, picked_by),
        "resources": _resources(service, warn),
    }
    if not item.at("image").text.strip():
        warn(origin, f"it names no image, so `{name}` stands in for one")
    if service.ports:
        options["host_ports"] = [port.number for port in service.ports]
    if service.priority:
        options["priority"] = service.priority
        warn(origin.saying("priority"), "pods of higher priority evict others to make room")
    if service.local_data:
        warn(service.local_data, "this mount is left out, and no pod follows its data to a node")
    elif service.move is model.MovePolicy.STOP_FIRST:
        warn(origin, "stopping a replica before its replacement starts is left out")

    workload: Written
    if service.mode is model.Mode.REPLICATED and service.is_job:
        workload = Job(name, replicas=service.replicas, **options)
    elif service.mode is model.Mode.REPLICATED:
        workload = Workload(name, replicas=service.replicas, update=_update(service), **options)
    elif service.is_job:
        raise cannot(item.at("deploy", "mode").origin.saying("global-job"), "no kind does that")
    else:
        workload = DaemonSet(name, **options)
    for each in service.tolerations:
        effect = each.effect and Effect(each.effect.value)
        if each.key is None:
            workload.tolerate(Node.tainted_with_anything(effect=effect))
        else:
            workload.tolerate(Node.tainted(each.key, each.value, effect=effect))
    return workload


def _update(service: model.WorkloadInfo) -> Rolling | None:
    """A service that starts first must not come to lose a replica in each rollout."""
    surge = service.rollout and service.rollout.pace.surge
    if not surge or not surge.amount:
        return None
    return Rolling(max_surge=f"{surge.amount}%" if surge.is_percent else surge.amount)


def complete(template: Json, service: model.WorkloadInfo, item: Item) -> None:
    """Adds to a pod template what the Python API has no word for."""
    if service.move is model.MovePolicy.NEVER:
        template["metadata"]["annotations"] = {"roost/move": "never"}
    targets: dict[tuple[range, str], int] = {}
    for entry in item.at("ports").sequence:
        with suppress(InputError):  # The reader has refused those that are booked.
            targets |= {(b.published, b.protocol): b.target for b in parse_port(entry)}
    ports = [
        {
            "containerPort": targets.get((range(p.number, p.number + 1), p.protocol), p.number),
            "hostPort": p.number,
            **({} if p.protocol == "tcp" else {"protocol": p.protocol.upper()}),
            **({"hostIP": p.address} if p.address else {}),
        }
        for p in service.ports
    ]
    if ports:
        template["spec"]["containers"][0]["ports"] = ports


def _labels(service: model.WorkloadInfo, picked_by: Collection[str]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for key, value in service.attributes.items():
        if key in picked_by and key.startswith(keys.LABEL) and key != keys.LABEL + OWN_LABEL:
            with suppress(ValueError):  # A rule that looks for such a label is refused.
                labels |= checks.labels({key.removeprefix(keys.LABEL): value})
    return labels


def _resources(service: model.WorkloadInfo, warn: Callable[[Origin, str], None]) -> dict[str, str]:
    resources: dict[str, str] = {}
    for request in service.requests:
        name, amount, written = request.resource, request.amount, str(request.amount)
        if name == model.CPU:
            milli = -(-amount // _MILLI)
            written = f"{milli}m" if milli % 1000 else str(milli // 1000)
            if amount % _MILLI:
                warn(request.origin, f"this is rounded up to {written}")
        elif name == model.MEMORY:
            written = next(f"{amount // size}{unit}" for unit, size in _UNITS if not amount % size)
        elif name.lower() in _GPU_NAMES:
            warn(request.origin, f"this books {GPU}, which nodes must offer; no two pods share one")
            name = GPU
        if name in resources:
            raise cannot(request.origin, f"{name} is asked for twice")
        try:
            template_of({"image": "any", "resources": {name: written}})
        except ValueError as error:
            raise cannot(request.origin, error) from None
        resources[name] = written
    return resources
