"""Where a pod's claims let it run."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from roost.formats.kubernetes.attachments import driver_of_disk, driver_of_provisioner
from roost.formats.kubernetes.catalogue import Catalogue, Placed
from roost.formats.kubernetes.objects import Claim, PodObject, Quantities, StorageClass, Volume
from roost.formats.kubernetes.places import UNWRITTEN, Place, class_advice
from roost.formats.kubernetes.quantities import read_quantities
from roost.formats.kubernetes.selectors import Worded, read_label_selector, read_node_selector
from roost.model import (
    ALWAYS,
    NEVER,
    NODE,
    Apart,
    Attributes,
    Exists,
    Not,
    On,
    OneOf,
    Origin,
    Predicate,
    Rule,
    RuleReason,
    TopologyKey,
    all_of,
    any_of,
    equals,
    holds,
    keys,
)
from roost.model.admission import NewVolume, Refusal, SingleNodeVolume
from roost.model.findings import MISSING_CLASS
from roost.model.predicates import tests_in

# The attribute that lists a workload's ReadWriteOncePod claims.
EXCLUSIVE_CLAIMS = "claims"
# No node has this attribute, so all of them are pooled into one domain.
_WHOLE_CLUSTER = TopologyKey("cluster", pooled=True)
_NO_PROVISIONER = "kubernetes.io/no-provisioner"
_LOCAL_DRIVER = re.compile(r"no-provisioner|local|hostpath|lvm|zfs")
_SERVED_DRIVER = re.compile(r"fsx|nfs|smb|iscsi|nvmeof")  # Though its name may have `zfs` too.
_FILE_DRIVER = re.compile(r"nfs|efs|smb|cephfs|file|fsx|lustre|gcsfuse|s3")
_ZONAL_DRIVER = re.compile(r"\bebs\.|pd\.csi|disk\.csi\.azure|cinder|diskplugin|hetzner|scaleway")
_ZONE = TopologyKey(keys.NODE_LABEL + "topology.kubernetes.io/zone")
_ZONE_LABELS = {
    "failure-domain.beta.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region": "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone": None,
    "topology.kubernetes.io/region": None,
}
_IN_NO_ZONE = all_of(*[Not(Exists(keys.NODE_LABEL + label)) for label in _ZONE_LABELS])


class NewClaim(NamedTuple):
    """A claim that a StatefulSet gives one of its pods."""

    name: str
    template: Claim
    place: Place


class StaticClaim(NamedTuple):
    """One that must be bound to a free volume, since nothing would make one."""

    class_name: str
    size: int
    shared_as: str
    """Its name, unless each replica has such a claim of its own."""
    origin: Origin


class VolumeReader:
    """Collects the rules that one pod's volumes impose, and what they tie it to."""

    def __init__(self, catalogue: Catalogue, namespace: str, warnings: list[RuleReason]) -> None:
        self.rules: list[Rule] = []
        self.exclusive: list[str] = []
        self.drivers: dict[tuple[str, str], str] = {}
        """The CSI driver of each claim and each inline disk."""
        self.local: dict[str, str] = {}
        """What each volume is, by its name in the pod, if its data stays on the node."""
        self.single_node: list[SingleNodeVolume] = []
        self.static: list[StaticClaim] = []
        self.new: dict[str, NewVolume] = {}
        """By the claim's name."""
        self.to_be_made: list[Claim] = []
        self.only_written: list[Claim] = []
        """Claims that are in the files, and not yet in the cluster."""
        self.refusal: Refusal | None = None
        self._catalogue = catalogue
        self._namespace = namespace
        self._warnings = warnings

    def read(self, pod: PodObject, claims: Sequence[NewClaim], place: Place) -> None:
        """`place` is that of the pod's spec."""
        for claim in claims:
            self._claim(claim.template.metadata.name, *claim)
        # A StatefulSet's claim template takes the place of a volume with its name.
        replaced = {claim.template.metadata.name for claim in claims}
        for index, volume in enumerate(pod.spec.volumes):
            if volume.name in replaced or not volume.bears_on_placement:
                continue
            if volume.persistent_volume_claim is not None:
                here = place.at("volumes", index, "persistentVolumeClaim")
                if not volume.persistent_volume_claim.claim_name:
                    raise here.error("persistentVolumeClaim needs a claimName")
                self._claim(volume.name, volume.persistent_volume_claim.claim_name, None, here)
            elif volume.ephemeral is not None:
                name = f"{pod.metadata.name or 'POD'}-{volume.name}"
                template = volume.ephemeral.volume_claim_template
                self._claim(volume.name, name, template, place.at("volumes", index))
                self.new.pop(name, None)  # It goes with its pod.
            elif volume.empty_dir is not None:
                if volume.empty_dir.medium == "":
                    self.local[volume.name] = "emptyDir"
            elif volume.host_path is not None:
                self.local[volume.name] = "hostPath"
            else:
                self.drivers["inline", volume.name] = driver_of_disk(volume)
        for name in dict.fromkeys(self.drivers.values()):
            driver = self._catalogue.drivers.get(name)
            if driver and driver.spec.prevent_pod_scheduling_if_missing:
                nodes = OneOf(keys.NODE_NAME, frozenset(self._catalogue.driver_nodes[name]))
                origin = place.origin(f"CSIDriver {name}", "volumes")
                self.rules.append(On(nodes, None, origin, "the node doesn't have this driver"))

    def volumes_for(
        self, claims: Sequence[Claim], node: Attributes
    ) -> list[tuple[Claim, Volume | None]] | None:
        """For each unbound claim the smallest free volume there, or else none, to be provisioned.

        None if some claim can have neither.
        """
        chosen: list[tuple[Claim, Volume | None]] = []
        for claim in sorted(claims, key=lambda claim: -_storage(claim.spec.resources.requests)):
            class_name = self._class_of(claim, live=True) or ""
            free = self._free_volumes(claim.metadata.name, claim, class_name, UNWRITTEN)
            taken = [volume for _, volume in chosen]
            there = (
                p[0] for p in free if p[0] not in taken and holds(_reach(p, zones=False)[0], node)
            )
            volume = min(there, key=lambda each: _storage(each.spec.capacity), default=None)
            storage, _ = self._catalogue.storage_classes.get(class_name, (None, None))
            if volume is None and not (
                storage
                and storage.provisioner != _NO_PROVISIONER
                and holds(_allowed_topologies(storage)[0], node)
            ):
                return None
            chosen.append((claim, volume))
        return chosen

    def _note_storage(self, alias: str, name: str, claim: Claim, live: bool) -> None:
        volume, _ = self._catalogue.volumes.get(claim.spec.volume_name, (None, None))
        if volume is not None:
            spec = volume.spec
            self.drivers["claim", name] = spec.csi.driver if spec.csi else driver_of_disk(spec)
            if spec.local is not None or spec.host_path is not None:
                self.local[alias] = "local persistent volume"
        elif placed := self._catalogue.storage_classes.get(self._class_of(claim, live) or ""):
            self.drivers["claim", name] = driver_of_provisioner(placed[0].provisioner)

    def _class_of(self, claim: Claim, live: bool) -> str | None:
        name = claim.metadata.annotations.storage_class or claim.spec.storage_class_name
        return self._catalogue.default_storage_class if name is None and not live else name

    def _claim(self, alias: str, name: str, template: Claim | None, place: Place) -> None:
        """`template` is what a controller would make the claim from, if it doesn't exist."""
        catalogue, key = self._catalogue, (self._namespace, name)
        claim = catalogue.claims.get(key)
        if (known := claim or template) is not None:
            self._note_storage(alias, name, known, key in catalogue.live_claims)
        if claim is None:
            if template is not None:
                self.to_be_made.append(template)
                self._unbound(name, template, False, place, shared_as="")
            elif catalogue.live_claims or catalogue.is_complete:
                self._block(name, f"there is no such claim in {self._namespace}", place)
            else:
                self._warn(name, "the claim is in neither the files nor the cluster", place)
            return
        if "ReadWriteOncePod" in claim.spec.access_modes:
            self.exclusive.append(f"{self._namespace}/{name}")
            users = equals(EXCLUSIVE_CLAIMS, self.exclusive[-1])
            origin = place.origin(f"claim {name} is ReadWriteOncePod")
            self.rules.append(Apart(users, _WHOLE_CLUSTER, origin=origin))
        if template is None and set(claim.spec.access_modes) == {"ReadWriteOnce"}:
            self._note_single_node(name, claim, place)
        if not (live := key in catalogue.live_claims):
            self.only_written.append(claim)
        if claim.metadata.deletion_timestamp:
            self._block(name, "the claim is being deleted", place)
        elif claim.status.phase == "Lost":
            self._block(name, "the claim has lost its volume", place)
        elif not claim.spec.volume_name:
            self._unbound(name, claim, live, place, shared_as="/".join(key))
        elif (
            live
            and claim.metadata.uid
            and claim.status.phase == "Pending"
            and not claim.metadata.annotations.bind_completed
        ):
            self._block(name, "the claim is not bound yet", place)
        else:
            self._bound(name, claim.spec.volume_name, place)

    def _note_single_node(self, name: str, claim: Claim, place: Place) -> None:
        """Kubernetes enforces ReadWriteOnce only where a volume is attached, or is on one node."""
        catalogue, driver = self._catalogue, self.drivers.get(("claim", name))
        volume, _ = catalogue.volumes.get(claim.spec.volume_name, (None, None))
        is_local = _is_local(driver or "")
        if volume is not None:
            reach = _reach(catalogue.volumes[claim.spec.volume_name], zones=False)
            is_local = _topology_of([reach]) == NODE
        known = catalogue.drivers.get(driver or "")
        is_attached = known.spec.attach_required if known else not _FILE_DRIVER.search(driver or "")
        if is_local or (is_attached and driver != ""):
            origin = place.origin(f"claim {name} is ReadWriteOnce")
            self.single_node.append(SingleNodeVolume(f"{self._namespace}/{name}", origin, is_local))

    def _bound(self, name: str, volume_name: str, place: Place) -> None:
        if volume_name in self._catalogue.volumes:
            predicate, text = _reach(self._catalogue.volumes[volume_name], zones=True)
            self._require(predicate, f"claim {name} on volume {volume_name} at {text}", place)
        elif self._catalogue.live_volumes or self._catalogue.is_complete:
            self._block(name, f"its volume {volume_name} does not exist", place)
        else:
            self._warn(name, f"its volume {volume_name} is in neither input", place)

    def _unbound(self, name: str, claim: Claim, live: bool, place: Place, shared_as: str) -> None:
        catalogue = self._catalogue
        class_name = self._class_of(claim, live)
        storage, _ = catalogue.storage_classes.get(class_name or "", (None, None))
        waits = storage is not None and storage.volume_binding_mode == "WaitForFirstConsumer"
        if live and not waits and (storage is not None or not class_name or catalogue.is_complete):
            self._block(name, "the claim is not bound, and does not wait for a pod", place)
            return

        provisions = storage is not None and storage.provisioner != _NO_PROVISIONER
        choices = [_allowed_topologies(storage)] if storage and provisions else []
        if node := claim.metadata.annotations.selected_node:
            pinned = all_of(equals(keys.NODE_NAME, node), any_of(*[test for test, _ in choices]))
            if storage is None:
                pinned = equals(keys.NODE_NAME, node)
            self._require(pinned, f"claim {name} is being provisioned for {node}", place)
            return
        volumes = list(self._free_volumes(name, claim, class_name or "", place))
        choices += [_reach(volume, zones=not waits) for volume in volumes]
        if storage is None and not volumes and class_name != "":
            self._lack_class(name, class_name, place)
            return
        if reach := _reach_once_made(storage if provisions else None, choices):
            self.new[name] = NewVolume(place.origin(f"claim {name}"), reach, bool(shared_as))
        if not choices:
            if catalogue.live_volumes or catalogue.is_complete:
                self._block(name, f"no free volume of class {class_name} fits the claim", place)
            else:
                self._warn(name, f"no volume of class {class_name} is in the input", place)
        elif all(test != ALWAYS for test, _ in choices):
            text = f"claim {name} needs {choices[0][1] if len(choices) == 1 else 'a free volume'}"
            self._require(any_of(*dict.fromkeys([test for test, _ in choices])), text, place)
        if volumes and not provisions and not volumes[0][0].spec.claim_ref:
            size, origin = _storage(claim.spec.resources.requests), place.origin("")
            self.static.append(StaticClaim(class_name or "", size, shared_as, origin))

    def _lack_class(self, name: str, class_name: str | None, place: Place) -> None:
        which = f"StorageClass {class_name}" if class_name else "default StorageClass"
        if "StorageClass" not in self._catalogue.listed_kinds:
            which = which if class_name else f"a {which}"
            self._warn(name, f"{which} is in neither the files nor the cluster", place)
            return
        origin = place.origin(f"claim {name}", "spec", "storageClassName")
        why = f"the cluster has no {which}, and no free volume fits the claim"
        fix = class_advice(class_name or "", self._catalogue.storage_classes)
        self.refusal = Refusal(MISSING_CLASS, origin, why, fix)

    def _free_volumes(
        self, name: str, claim: Claim, class_name: str, place: Place
    ) -> Iterator[Placed[Volume]]:
        """The volumes that the claim could be bound to."""
        size = read_quantities(claim.spec.resources.requests, place).get("storage", 0)
        selector: Predicate = ALWAYS
        if claim.spec.selector is not None:
            selector, _ = read_label_selector(claim.spec.selector, "", place, strict=False)
        free = []
        for volume, where in self._catalogue.volumes.values():
            spec, reserved = volume.spec, volume.spec.claim_ref
            if reserved and (reserved.namespace, reserved.name) != (self._namespace, name):
                continue
            if (
                volume.metadata.name in self._catalogue.claimed_volumes
                or (volume.metadata.annotations.storage_class or spec.storage_class_name)
                != class_name
                or volume.metadata.deletion_timestamp
                or spec.volume_mode != claim.spec.volume_mode
                or spec.volume_attributes_class_name != claim.spec.volume_attributes_class_name
                or read_quantities(spec.capacity, where, "spec", "capacity").get("storage", 0)
                < size
            ):
                continue
            if reserved:
                yield volume, where
                return
            if (
                volume.status.phase in ("", "Available")
                and set(claim.spec.access_modes) <= set(spec.access_modes)
                and holds(selector, volume.metadata.labels)
            ):
                free.append((volume, where))
        yield from free

    def _require(self, predicate: Predicate, text: str, place: Place) -> None:
        if predicate != ALWAYS:
            self.rules.append(On(predicate, origin=place.origin(text)))

    def _block(self, name: str, why: str, place: Place) -> None:
        self.rules.append(On(NEVER, origin=place.origin(f"claim {name}"), why=why))

    def _warn(self, name: str, why: str, place: Place) -> None:
        why += ", so any node is taken to reach its storage"
        self._warnings.append(place.warning(f"claim {name}", why))
        self.new[name] = NewVolume(place.origin(f"claim {name}"), None)


def pool_of(catalogue: Catalogue, class_name: str) -> list[tuple[int, Predicate]]:
    """The size of each free volume of the class, and the nodes that reach it."""
    return [
        (_storage(volume.spec.capacity), _reach((volume, place), zones=False)[0])
        for name, (volume, place) in catalogue.volumes.items()
        if (volume.metadata.annotations.storage_class or volume.spec.storage_class_name)
        == class_name
        and volume.status.phase in ("", "Available")
        and not volume.spec.claim_ref
        and name not in catalogue.claimed_volumes
    ]


def _storage(amounts: Quantities) -> int:
    return read_quantities(amounts, UNWRITTEN).get("storage", 0)


def _reach(placed: Placed[Volume], *, zones: bool) -> Worded:
    """The nodes that can use a volume. Its zone labels count only once it is bound."""
    volume, place = placed
    parts: list[Worded] = []
    if (required := volume.spec.node_affinity.required) is not None:
        here = place.at("spec", "nodeAffinity", "required")
        parts.append(read_node_selector(required, here, strict=False, fields=False))
    for label, successor in _ZONE_LABELS.items() if zones else ():
        written = volume.metadata.labels.get(label, "")
        values = frozenset(value.strip() for value in written.split("__"))
        if "" in values:
            continue
        choices: list[Predicate] = [OneOf(keys.NODE_LABEL + label, values), _IN_NO_ZONE]
        if successor:
            missing = Not(Exists(keys.NODE_LABEL + label))
            choices.append(all_of(missing, OneOf(keys.NODE_LABEL + successor, values)))
        parts.append((any_of(*choices), f"{label}={written}"))
    return all_of(*[test for test, _ in parts]), ",".join([text for _, text in parts])


def _is_local(driver: str) -> bool:
    return bool(_LOCAL_DRIVER.search(driver)) and not _SERVED_DRIVER.search(driver)


def _reach_once_made(storage: StorageClass | None, choices: Sequence[Worded]) -> TopologyKey | None:
    """By the class that provisions it, or else by the free volumes. `None` for any node."""
    if storage is None:
        return _topology_of(choices)
    driver, given = driver_of_provisioner(storage.provisioner), storage.parameters
    if _is_local(driver):
        return NODE
    is_regional = "regional" in given.replication_type or "ZRS" in given.sku_name + given.skuname
    return _ZONE if _ZONAL_DRIVER.search(driver) and not is_regional else None


def _topology_of(reaches: Sequence[Worded]) -> TopologyKey | None:
    tested = {test.key for predicate, _ in reaches for test in tests_in(predicate)}
    is_local = any(key.endswith(("hostname", "node")) for key in tested)
    return NODE if is_local else TopologyKey(min(tested)) if tested else None


def _allowed_topologies(storage: StorageClass) -> Worded:
    text = f"the allowedTopologies of {storage.metadata.name}"
    terms = [
        all_of(*[OneOf(keys.NODE_LABEL + test.key, frozenset(test.values)) for test in tests])
        for term in storage.allowed_topologies
        if (tests := term.match_label_expressions)
    ]
    return any_of(*terms) if storage.allowed_topologies else ALWAYS, text
