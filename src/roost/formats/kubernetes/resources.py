"""What a pod requests in all. Amounts are in thousandths until the last step."""

from collections.abc import Iterable, Mapping, Sequence
from operator import itemgetter
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from roost.formats.documents import Path
from roost.formats.kubernetes.catalogue import Placed
from roost.formats.kubernetes.objects import (
    Container,
    ContainerStatus,
    LimitRange,
    PodObject,
    PodSpec,
    Resources,
)
from roost.formats.kubernetes.places import UNWRITTEN, Place, hint
from roost.formats.kubernetes.quantities import model_amount, read_quantities, spell
from roost.model import CPU, MEMORY, STORAGE

Amounts: TypeAlias = dict[str, int]

_OVERCOMMITTED = (CPU, MEMORY, STORAGE)
_HUGE_PAGES = "hugepages-"


class Need(NamedTuple):
    """A request without its document, so that pods written alike can share it."""

    resource: str
    amount: int
    text: str
    path: Path
    """From the pod's spec."""
    rest: int = 0
    floor: int = 0
    """Both are as in `RequestOrigin`."""


class ContainerLimits(NamedTuple):
    """What a LimitRange says about containers, with the API server's defaults."""

    name: str
    requests: Amounts
    limits: Amounts
    least: Amounts
    most: Amounts


def read_limit_ranges(ranges: Iterable[Placed[LimitRange]]) -> list[ContainerLimits]:
    found = []
    for limit_range, place in ranges:
        for index, limit in enumerate(limit_range.spec.limits):
            if limit.type == "Container":
                here = place.at("spec", "limits", index)
                least = read_quantities(limit.min, here, "min")
                most = read_quantities(limit.max, here, "max")
                limits = most | read_quantities(limit.default, here, "default")
                requests = read_quantities(limit.default_request, here, "defaultRequest")
                name = limit_range.metadata.name
                found.append(ContainerLimits(name, least | limits | requests, limits, least, most))
    return found


def read_needs(
    pod: PodObject,
    ranges: Sequence[ContainerLimits],
    overhead: Amounts,
    place: Place,
    *,
    strict: bool,
) -> list[Need]:
    """The pod's effective requests. `place` is that of its spec."""
    spec = pod.spec
    totals = _container_totals(pod, ranges, place, strict)
    if spec.resources is not None:
        # Pod-level defaults are worked out before a LimitRange has its say.
        written = _container_totals(pod, (), place, False) if ranges else totals
        totals |= _pod_level(spec.resources, written, totals, place.at("resources"), strict)
        if (held := pod.status.resources) is not None:
            now = {} if pod.status.resize_is_infeasible else dict(totals)
            _raise_to(now, read_quantities(held.requests, place))
            _raise_to(now, read_quantities(pod.status.allocated_resources, place))
            totals |= {name: now[name] for name in now.keys() & {CPU, MEMORY}}
    _add(totals, overhead)
    needs = []
    for resource, amount in sorted(totals.items()):
        if amount:
            path, rest, floor = _largest_part(pod, resource, amount, ranges, overhead, place)
            text = f"requests {resource} {spell(resource, amount)}"
            if resource in overhead:
                text += " with overhead"
            elif not path and ranges:
                text += " by LimitRange"
            amount, rest, floor = (model_amount(resource, each) for each in (amount, rest, floor))
            needs.append(Need(resource, amount, text, path, rest, floor))
    return needs


def with_defaults(container: Container, ranges: Sequence[ContainerLimits]) -> dict[str, Amounts]:
    """Its `requests` and `limits` once it is admitted."""
    limits = read_quantities(container.resources.limits, UNWRITTEN)
    for limit_range in ranges:
        limits = limit_range.limits | limits
    return {"requests": _container_requests(container, ranges, UNWRITTEN, False), "limits": limits}


def total_limits(spec: PodSpec, ranges: Sequence[ContainerLimits]) -> Amounts:
    """They add up as requests do."""

    def as_requests(container: Container) -> Container:
        limits = with_defaults(container, ranges)["limits"]
        return replace(container, resources=Resources({k: f"{n}m" for k, n in limits.items()}))

    kinds = tuple(map(as_requests, spec.containers)), tuple(map(as_requests, spec.init_containers))
    totals = _container_totals(PodObject(spec=PodSpec(*kinds)), (), UNWRITTEN, False)
    return totals | (read_quantities(spec.resources.limits, UNWRITTEN) if spec.resources else {})


def _container_totals(
    pod: PodObject, ranges: Sequence[ContainerLimits], place: Place, strict: bool
) -> Amounts:
    running: Amounts = {}
    sidecars: Amounts = {}
    start_up: Amounts = {}
    for index, container in enumerate(pod.spec.containers):
        here = place.at("containers", index, "resources")
        requests = _container_requests(container, ranges, here, strict)
        _add(running, _resized(requests, container, pod.status.container_statuses, pod, here))
    for index, container in enumerate(pod.spec.init_containers):
        here = place.at("initContainers", index, "resources")
        requests = _container_requests(container, ranges, here, strict)
        if container.restart_policy == "Always":
            requests = _resized(requests, container, pod.status.init_container_statuses, pod, here)
            _add(running, requests)
            _add(sidecars, requests)
        else:
            _add(requests, sidecars)
            _raise_to(start_up, requests)
    _raise_to(running, start_up)
    return running


def _container_requests(
    container: Container, ranges: Sequence[ContainerLimits], place: Place, strict: bool
) -> Amounts:
    limits = read_quantities(container.resources.limits, place, "limits")
    requests = limits | read_quantities(container.resources.requests, place, "requests")
    for limit_range in ranges:
        limits = limit_range.limits | limits
        requests = limit_range.requests | requests
    if strict:
        for resource, amount in requests.items():
            section = "requests" if resource in container.resources.requests else "limits"
            problem = _refusal(resource, amount, limits.get(resource), ranges)
            if problem:
                raise place.error(problem, section, resource)
    return requests


def _refusal(
    resource: str, request: int, limit: int | None, ranges: Sequence[ContainerLimits]
) -> str | None:
    """Why the API server would refuse a container that asks for this."""
    if resource not in _OVERCOMMITTED and "kubernetes.io/" not in resource:
        if "/" not in resource and not resource.startswith(_HUGE_PAGES):
            advice = hint(resource, _OVERCOMMITTED) or "; others need a domain: example.com/gpu"
            return f"{resource} is not a resource of containers{advice}"
        if request % 1000:
            return f"{resource} must be a whole number"
        if limit != request:
            return f"{resource} needs a limit, and a request must equal it"
    if limit is not None and request > limit:
        return (
            f"the request for {resource}, {spell(resource, request)}, "
            f"is above its limit, {spell(resource, limit)}"
        )
    for limit_range in ranges:
        least, most = limit_range.least.get(resource), limit_range.most.get(resource)
        if least is not None and request < least:
            bound = f"at least {spell(resource, least)}"
        elif most is not None and (limit or request) > most:
            bound = f"at most {spell(resource, most)}"
        else:
            continue
        return f"LimitRange {limit_range.name} allows a container {bound} of {resource}"
    return None


def _resized(
    requests: Amounts,
    container: Container,
    statuses: Sequence[ContainerStatus],
    pod: PodObject,
    place: Place,
) -> Amounts:
    """During a resize in place, a container holds the most that it has or may be given."""
    for status in statuses:
        if status.name == container.name and status.resources is not None:
            held = {} if pod.status.resize_is_infeasible else requests
            _raise_to(held, read_quantities(status.resources.requests, place))
            _raise_to(held, read_quantities(status.allocated_resources, place))
            return held
    return requests


def _pod_level(
    resources: Resources, written: Amounts, totals: Amounts, place: Place, strict: bool
) -> Amounts:
    limits = read_quantities(resources.limits, place, "limits")
    requests = dict(limits)
    if limits:
        requests |= {name: written[name] for name in (CPU, MEMORY) if name in written}
    requests |= read_quantities(resources.requests, place, "requests")
    for resource, amount in requests.items() if strict else ():
        if resource not in (CPU, MEMORY) and not resource.startswith(_HUGE_PAGES):
            raise place.error(
                f"a pod's own resources can be cpu, memory or hugepages, not {resource}"
            )
        if amount < totals.get(resource, 0):
            total = spell(resource, totals[resource])
            raise place.error(f"the pod requests less {resource} than its containers' {total}")
        if amount > limits.get(resource, amount):
            raise place.error(f"the pod's request for {resource} is above its limit")
    return requests


def _largest_part(
    pod: PodObject,
    resource: str,
    total: int,
    ranges: Sequence[ContainerLimits],
    overhead: Amounts,
    place: Place,
) -> tuple[Path, int, int]:
    """The line that gives most of the total, what others add to it, and the total without it."""
    spec, extra = pod.spec, overhead.get(resource, 0)
    if spec.resources is not None and (path := _mention(spec.resources, resource, ())):
        return path, extra, extra + _container_totals(pod, ranges, place, False).get(resource, 0)
    parts = [
        (_container_requests(each, ranges, place, False).get(resource, 0), field, index, each)
        for field, listed in (
            ("containers", spec.containers),
            ("initContainers", spec.init_containers),
        )
        for index, each in enumerate(listed)
    ]
    if not parts:
        return (), total, total
    lasting = [p for p in parts if p[1] == "containers" or p[3].restart_policy == "Always"]
    are_decisive = sum(part[0] for part in lasting) + extra >= total
    amount, field, index, largest = max(
        lasting if are_decisive and lasting else parts, key=itemgetter(0)
    )
    rest = floor = total - amount
    if len(parts) > 1:
        regular, init = (
            [p[3] for p in parts if p[1] == kind and p[3] is not largest]
            for kind in ("containers", "initContainers")
        )
        others = PodObject(spec=PodSpec(tuple(regular), tuple(init)))
        floor = extra + _container_totals(others, ranges, place, False).get(resource, 0)
    least = max((each.least.get(resource, 0) for each in ranges), default=0)
    return _mention(largest.resources, resource, (field, index)), rest, max(floor, rest + least)


def _mention(resources: Resources, resource: str, path: Path) -> Path:
    for section, amounts in ("requests", resources.requests), ("limits", resources.limits):
        if resource in amounts:
            return *path, "resources", section, resource
    return ()


def _add(totals: Amounts, more: Mapping[str, int]) -> None:
    for resource, amount in more.items():
        totals[resource] = totals.get(resource, 0) + amount


def _raise_to(totals: Amounts, other: Mapping[str, int]) -> None:
    for resource, amount in other.items():
        totals[resource] = max(totals.get(resource, 0), amount)
