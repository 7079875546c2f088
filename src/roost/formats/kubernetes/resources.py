"""What a pod requests in all. Amounts are in thousandths until the last step."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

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
from roost.formats.kubernetes.places import Place, hint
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
    _add(totals, overhead)
    needs = []
    for resource, amount in sorted(totals.items()):
        if amount:
            path = _first_mention(spec, resource)
            text = f"requests {resource} {spell(resource, amount)}"
            if resource in overhead:
                text += " with overhead"
            elif not path and ranges:
                text += " by LimitRange"
            needs.append(Need(resource, model_amount(resource, amount), text, path))
    return needs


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


def _first_mention(spec: PodSpec, resource: str) -> Path:
    holders: list[tuple[Path, Resources]] = [((), spec.resources)] if spec.resources else []
    holders += [(("containers", i), c.resources) for i, c in enumerate(spec.containers)]
    holders += [(("initContainers", i), c.resources) for i, c in enumerate(spec.init_containers)]
    for path, resources in holders:
        if resource in resources.requests:
            return (*path, "resources", "requests", resource)
        if resource in resources.limits:
            return (*path, "resources", "limits", resource)
    return ()


def _add(totals: Amounts, more: Mapping[str, int]) -> None:
    for resource, amount in more.items():
        totals[resource] = totals.get(resource, 0) + amount


def _raise_to(totals: Amounts, other: Mapping[str, int]) -> None:
    for resource, amount in other.items():
        totals[resource] = max(totals.get(resource, 0), amount)
