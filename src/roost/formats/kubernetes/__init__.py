"""Kubernetes manifests and `kubectl get` output, read into the model."""

from roost.formats.kubernetes.reader import read_kubernetes

__all__ = ["read_kubernetes"]
