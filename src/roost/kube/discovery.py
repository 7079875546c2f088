"""Finds the cluster as kubectl does."""

from collections.abc import Mapping

from roost.kube.access import Access


def find_access(kubeconfig: str | None, context: str | None, environ: Mapping[str, str]) -> Access:
    raise NotImplementedError
