"""Claims, volumes and their classes, and a pod's use of them."""

# msgspec copies an empty default for each instance.
# ruff: noqa: RUF012

from msgspec import field

from roost.formats.kubernetes.objects.common import (
    LabelSelector,
    Named,
    NodeSelector,
    Object,
    Part,
    Quantities,
    Requirement,
    Resources,
)


class ClaimSpec(Part, frozen=True):
    volume_name: str = ""
    storage_class_name: str | None = None
    access_modes: tuple[str, ...] = ()
    volume_mode: str = "Filesystem"
    volume_attributes_class_name: str = ""
    resources: Resources = Resources()
    selector: LabelSelector | None = None


class Phase(Part, frozen=True):
    phase: str = ""


class Claim(Object, frozen=True):
    spec: ClaimSpec = ClaimSpec()
    status: Phase = Phase()


class ClaimSource(Part, frozen=True):
    claim_name: str = ""


class EphemeralSource(Part, frozen=True):
    volume_claim_template: Claim = Claim()


class EmptyDir(Part, frozen=True):
    medium: str = ""


class Disks(Part, frozen=True):
    """The sources that pods and persistent volumes have in common. Only their presence is read."""

    host_path: Part | None = None
    aws_elastic_block_store: Part | None = None
    gce_persistent_disk: Part | None = None
    azure_disk: Part | None = None
    azure_file: Part | None = None
    cinder: Part | None = None
    vsphere_volume: Part | None = None
    portworx_volume: Part | None = None
    rbd: Part | None = None
    iscsi: Part | None = None


class PodVolume(Disks, frozen=True):
    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: EphemeralSource | None = None
    empty_dir: EmptyDir | None = None

    @property
    def bears_on_placement(self) -> bool:
        return self != PodVolume(name=self.name)


class VolumeAffinity(Part, frozen=True):
    required: NodeSelector | None = None


class CsiSource(Part, frozen=True):
    driver: str = ""


class VolumeSpec(Disks, frozen=True):
    csi: CsiSource | None = None
    local: Part | None = None
    node_affinity: VolumeAffinity = VolumeAffinity()
    storage_class_name: str = ""
    capacity: Quantities = {}
    access_modes: tuple[str, ...] = ()
    volume_mode: str = "Filesystem"
    volume_attributes_class_name: str = ""
    claim_ref: Named | None = None


class Volume(Object, frozen=True):
    spec: VolumeSpec = VolumeSpec()
    status: Phase = Phase()


class VolumeCount(Part, frozen=True):
    count: int | None = None


class CsiDriver(Part, frozen=True):
    name: str = ""
    allocatable: VolumeCount | None = None


class CsiNodeSpec(Part, frozen=True):
    drivers: tuple[CsiDriver, ...] | None = None


class CsiNode(Object, frozen=True):
    """A CSINode, which has the name of its node."""

    spec: CsiNodeSpec = CsiNodeSpec()


class TopologyTerm(Part, frozen=True):
    match_label_expressions: tuple[Requirement, ...] = ()


class ClassParameters(Part, frozen=True):
    """Those by which a cloud's disk is kept in several zones."""

    replication_type: str = field(default="", name="replication-type")
    sku_name: str = ""
    skuname: str = ""


class StorageClass(Object, frozen=True):
    provisioner: str = ""
    parameters: ClassParameters = ClassParameters()
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[TopologyTerm, ...] = ()


class DriverSpec(Part, frozen=True):
    attach_required: bool = True
    prevent_pod_scheduling_if_missing: bool = False


class DriverObject(Object, frozen=True):
    """A CSIDriver."""

    spec: DriverSpec = DriverSpec()
