"""A client for Kubernetes' API: credentials, requests, paged lists and watches."""

from roost.kube.access import Access
from roost.kube.client import KubeClient
from roost.kube.discovery import NoCluster, find_access
from roost.kube.errors import KubeError
from roost.kube.evictions import evict
from roost.kube.paging import list_all
from roost.kube.paths import collection_path, object_path
from roost.kube.watching import Sink, follow

__all__ = [
    "Access",
    "KubeClient",
    "KubeError",
    "NoCluster",
    "Sink",
    "collection_path",
    "evict",
    "find_access",
    "follow",
    "list_all",
    "object_path",
]
