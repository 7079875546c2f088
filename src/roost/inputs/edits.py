"""Sets apart the running replicas that differ from their file, and those that it replaces."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from roost.model import PODS, Mode, NodeInfo, Template, WorkloadInfo
from roost.model.revisions import differs


def with_edits(
    workloads: Sequence[WorkloadInfo], nodes: Mapping[str, NodeInfo]
) -> list[WorkloadInfo]:
    """Each edited workload is followed by the revisions that it takes the place of."""
    return [part for w in workloads for part in (_parts(w, nodes) if w.earlier else (w,))]


def _parts(new: WorkloadInfo, nodes: Mapping[str, NodeInfo]) -> Iterator[WorkloadInfo]:
    running, wanted = Counter(new.running), new.replicas
    outdated, staying = [], []
    for old in new.earlier:
        present = Counter(old.running) & running
        if _stands_for(new, old):
            continue
        going = Counter({n: k for n, k in present.items() if _is_replaced(new, old, nodes[n])})
        kept = Counter[str]() if new.template is Template.IN_PLACE else present - going
        running -= going + kept
        part = replace(old, name=new.name, kind=new.kind, earlier=(), volumes=None, quorum=None)
        if going:
            gone = replace(
                part, mode=Mode.REPLICATED, replicas=0, running=dict(going), rollout=None
            )
            outdated.append(replace(gone, given=False, is_outdated=True))
        if kept:
            count = min(kept.total(), wanted)
            wanted -= count * (new.mode is Mode.REPLICATED)
            part = replace(part, replicas=count, running=dict(kept), revision=new.revision)
            staying.append(replace(part, given=new.given, rollout=new.rollout))
    yield replace(new, replicas=wanted, running=dict(running), earlier=())
    yield from (*outdated, *staying)


def _stands_for(new: WorkloadInfo, old: WorkloadInfo) -> bool:
    if new.template in (Template.IN_PLACE, Template.EDITED):
        return False
    from roost.formats.kubernetes.controllers import GENERATED_KEYS

    is_refused = new.refusal is not None and new.template is not Template.EXACT
    return is_refused or not differs(new, old, GENERATED_KEYS)


def _is_replaced(new: WorkloadInfo, old: WorkloadInfo, node: NodeInfo) -> bool:
    if not node.state.is_live:
        return new.template is not Template.IN_PLACE
    if new.template in (Template.EXACT, Template.EDITED, Template.APPLIED):
        return new.template is not Template.APPLIED
    if old.suits(node) and not new.suits(node):
        return True
    if new.template is Template.IN_PLACE:
        changed = {each.resource for each in set(new.requests) ^ set(old.requests)}
        return bool(changed - {PODS}) or set(new.ports) != set(old.ports)
    had = {request.resource: request.amount for request in old.requests}
    return any(request.amount > had.get(request.resource, 0) for request in new.requests)
