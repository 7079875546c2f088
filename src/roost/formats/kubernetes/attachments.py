"""How many volumes of each CSI driver a pod has attached to its node."""

from collections import Counter
from collections.abc import Collection, Iterable

from msgspec.structs import replace

from roost.formats.kubernetes.objects import Disks
from roost.formats.kubernetes.places import Place
from roost.model import UNLIMITED, NodeInfo, Request, WorkloadInfo

# Kubernetes' own plug-ins hand their volumes to these drivers: by field, and by provisioner.
_SUCCESSORS = (
    ("aws_elastic_block_store", "kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    ("gce_persistent_disk", "kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    ("azure_disk", "kubernetes.io/azure-disk", "disk.csi.azure.com"),
    ("azure_file", "kubernetes.io/azure-file", "file.csi.azure.com"),
    ("cinder", "kubernetes.io/cinder", "cinder.csi.openstack.org"),
    ("vsphere_volume", "kubernetes.io/vsphere-volume", "csi.vsphere.vmware.com"),
    ("portworx_volume", "kubernetes.io/portworx-volume", "pxd.portworx.com"),
)
_SUFFIX = " volumes"  # No resource of Kubernetes' own has a space in its name.


def volume_resource(driver: str) -> str:
    return driver + _SUFFIX


def lift_unstated_limits(nodes: dict[str, NodeInfo], workloads: Iterable[WorkloadInfo]) -> None:
    """For nodes that come from a cluster file, and so have no CSINode."""
    asked = {request.resource for workload in workloads for request in workload.requests}
    unlimited = {resource: UNLIMITED for resource in asked if resource.endswith(_SUFFIX)}
    for name, node in nodes.items() if unlimited else ():
        nodes[name] = replace(node, capacity={**unlimited, **node.capacity})


def driver_of_disk(source: Disks) -> str:
    return next((new for field, _, new in _SUCCESSORS if getattr(source, field) is not None), "")


def driver_of_provisioner(provisioner: str) -> str:
    return next((new for _, old, new in _SUCCESSORS if old == provisioner), provisioner)


def volume_requests(
    drivers: Iterable[str], limited: Collection[str], place: Place
) -> tuple[Request, ...]:
    """`drivers` has an entry for each volume. Only those that some node limits are counted."""
    return tuple(
        Request(name := volume_resource(driver), count, place.origin(f"the node's limit on {name}"))
        for driver, count in sorted(Counter(drivers).items())
        if driver in limited
    )
