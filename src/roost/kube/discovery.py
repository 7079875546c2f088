"""Finds the cluster as kubectl does."""

import os
from collections.abc import Mapping
from contextlib import suppress

from roost.kube.access import Access
from roost.kube.kubeconfig import Kubeconfig
from roost.kube.proxies import is_usable_url, proxy_from
from roost.kube.settings import Cluster, Pem, User, read_file
from roost.wire.errors import BadEndpoint

ACCOUNT_FOLDER = "/var/run/secrets/kubernetes.io/serviceaccount"


class NoCluster(BadEndpoint):
    """Nothing names a Kubernetes cluster."""


def find_access(kubeconfig: str | None, context: str | None, environ: Mapping[str, str]) -> Access:
    """Takes a flag, else KUBECONFIG, ~/.kube/config, or the account of the pod that this runs in.

    Raises `InputError` for a fault in a file, and `BadEndpoint` for any other.
    """
    config = Kubeconfig([kubeconfig] if kubeconfig else _default_files(environ))
    if context or config.current_context:
        return config.access(context, environ)
    if not kubeconfig and (own := _own_cluster(environ)):
        return own
    if config.contexts:
        raise NoCluster("The kubeconfig has no current context. Name one with --kube-context.")
    if kubeconfig:
        raise NoCluster(f"{kubeconfig} has no context.")
    raise NoCluster("No Kubernetes cluster is set up here. Name one with --kubeconfig FILE.")


def _default_files(environ: Mapping[str, str]) -> list[str]:
    if listed := environ.get("KUBECONFIG"):
        paths = listed.split(os.pathsep)
    else:
        home = environ.get("HOME") or environ.get("USERPROFILE")
        paths = [os.path.join(home, ".kube", "config")] if home else []
    return [path for path in dict.fromkeys(paths) if os.path.exists(path)]


def _own_cluster(environ: Mapping[str, str]) -> Access | None:
    host, port = environ.get("KUBERNETES_SERVICE_HOST"), environ.get("KUBERNETES_SERVICE_PORT")
    token, authority = f"{ACCOUNT_FOLDER}/token", f"{ACCOUNT_FOLDER}/ca.crt"
    if not host or not port or not os.path.exists(token):
        return None
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    if not is_usable_url(server):
        raise BadEndpoint("KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT are no address.")
    namespace = ""
    with suppress(OSError):
        namespace = read_file(f"{ACCOUNT_FOLDER}/namespace").decode(errors="replace").strip()
    cluster = Cluster(server, Pem(authority, authority), proxy=proxy_from(environ, server))
    return Access("in-cluster", namespace, cluster, User(token_file=token))
