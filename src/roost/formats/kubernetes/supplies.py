"""What nodes have beyond their `allocatable`: devices in ResourceSlices, and free volumes."""

from collections import Counter
from collections.abc import Iterator, Sequence

from roost.formats.kubernetes.catalogue import Catalogue
from roost.formats.kubernetes.quantities import spell
from roost.formats.kubernetes.volumes import StaticClaim, pool_of
from roost.model import ALWAYS, Predicate, Request, RuleReason, equals, keys
from roost.model.admission import Charge, Quota, Supply
from roost.model.findings import NOT_CHECKED, UNPLACEABLE

_MOST_SIZES = 8


class Supplies:
    """`by_resource` gathers those that some pod has asked for."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.by_resource: dict[str, list[Supply]] = {}
        self._catalogue = catalogue
        self._pools: dict[str, list[tuple[int, Predicate]]] = {}
        self._claimants: dict[str, str] = {}

    def note_devices(self, requests: Sequence[Request], *, by_roost: bool) -> Iterator[RuleReason]:
        """Gives the doubts about these requests."""
        for request in requests:
            if (device_class := self._catalogue.device_classes.get(request.resource)) is None:
                continue
            if request.resource not in self.by_resource:
                self.by_resource[request.resource] = list(self._devices())
            name, why = device_class.metadata.name, ""
            if by_roost:
                why = "roost's scheduler doesn't allocate devices; leave the pod to kube-scheduler"
            elif device_class.spec.selectors:
                why = f"the selectors of DeviceClass {name} are not run, so every device counts"
            elif any(each.nodes == ALWAYS for each in self.by_resource[request.resource]):
                why = "some devices belong to no one node, so each node is taken to have them"
            if why:
                yield RuleReason(request.origin, why, code=NOT_CHECKED)

    def _devices(self) -> Iterator[Supply]:
        slices = [each.spec for each in self._catalogue.slices.values()]
        latest: Counter[tuple[str, str]] = Counter()
        for spec in slices:
            latest |= Counter({(spec.driver, spec.pool.name): spec.pool.generation})
        for spec in slices:
            if spec.pool.generation == latest[spec.driver, spec.pool.name]:
                nodes = equals(keys.NODE_NAME, spec.node_name) if spec.node_name else ALWAYS
                yield Supply(nodes, len(spec.devices))

    def take_volumes(
        self, claims: Sequence[StaticClaim], owner: str, replicas: int
    ) -> tuple[list[Request], list[Charge]]:
        """A claim takes one of the volumes from its size up, and so one of those from each less."""
        taken: Counter[Quota] = Counter()
        for claim in claims:
            if claim.shared_as and (
                replicas > 1 or self._claimants.setdefault(claim.shared_as, owner) != owner
            ):
                continue
            if claim.class_name not in self._pools:
                self._pools[claim.class_name] = pool_of(self._catalogue, claim.class_name)
            pool = self._pools[claim.class_name]
            sizes = sorted({size for size, _ in pool})
            needed = next((size for size in sizes if size >= claim.size), 0)
            for least in {*[size for size in sizes if size < needed][:_MOST_SIZES], needed}:
                name = f"free volumes of {claim.class_name or 'no class'} from {spell('', least)}"
                if name not in self.by_resource:
                    self.by_resource[name] = [Supply(at, 1) for size, at in pool if size >= least]
                count, origin = len(self.by_resource[name]), claim.origin.saying(name)
                taken[Quota(name, name, count, UNPLACEABLE, origin, "add such volumes")] += 1
        charges = [Charge(quota, count) for quota, count in taken.items()]
        charges.sort(key=lambda charge: charge.quota.name)
        return [Request(c.quota.resource, c.amount, c.quota.origin) for c in charges], charges
