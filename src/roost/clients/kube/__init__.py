"""A client for Kubernetes' API: credentials, requests, paged lists and watches."""

from roost.clients.kube.client import (
    KubeClient as KubeClient,
    KubeError as KubeError,
    collection_path as collection_path,
    evict as evict,
    object_path as object_path,
)
from roost.clients.kube.credentials import Access as Access
from roost.clients.kube.kubeconfig import NoCluster as NoCluster, find_access as find_access
from roost.clients.kube.paging import list_all as list_all
from roost.clients.kube.watching import Sink as Sink, follow as follow
