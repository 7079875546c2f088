"""Just enough of a Kubernetes client to fill and read a lab."""

import http.client
import json
import ssl
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

from tests.labs.waiting import wait_for

Object = dict[str, Any]

CLUSTER_WIDE = {
    "CSINode",
    "ClusterRole",
    "ClusterRoleBinding",
    "FlowSchema",
    "Namespace",
    "Node",
    "PersistentVolume",
    "PriorityClass",
    "PriorityLevelConfiguration",
    "RuntimeClass",
    "StorageClass",
    "ValidatingWebhookConfiguration",
}


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status


def collection_path(kind: str, api_version: str = "v1", namespace: str | None = None) -> str:
    root = "/api/v1" if api_version == "v1" else f"/apis/{api_version}"
    scope = f"/namespaces/{namespace}" if namespace and kind not in CLUSTER_WIDE else ""
    return f"{root}{scope}/{kind.lower()}{'es' if kind.endswith('s') else 's'}"


def _collection_of(item: Object) -> str:
    namespace = item["metadata"].get("namespace", "default")
    return collection_path(item["kind"], item["apiVersion"], namespace)


def object_path(item: Object) -> str:
    return f"{_collection_of(item)}/{item['metadata']['name']}"


class KubeApi:
    """Keeps one connection open for each thread, since a TLS handshake costs more than a call."""

    def __init__(self, url: str, token: str, authority: Path) -> None:
        self._address = urlsplit(url).netloc
        self._token = token
        self._tls = ssl.create_default_context(cafile=authority)
        self._connections: dict[int, http.client.HTTPSConnection] = {}
        self._workers = ThreadPoolExecutor(8)

    def close(self) -> None:
        self._workers.shutdown(cancel_futures=True)
        for connection in self._connections.values():
            connection.close()

    def connect(self) -> http.client.HTTPSConnection:
        return http.client.HTTPSConnection(self._address, context=self._tls, timeout=120)

    def request(
        self, method: str, path: str, body: Object | None = None, media: str = "application/json"
    ) -> Object:
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": media}
        content = None if body is None else json.dumps(body).encode()
        connection = self._connections.setdefault(threading.get_ident(), self.connect())
        try:
            connection.request(method, path, content, headers)
            response = connection.getresponse()
        except (ConnectionError, ssl.SSLEOFError):
            # The server hangs up on idle connections; a closed one reopens by itself.
            connection.close()
            connection.request(method, path, content, headers)
            response = connection.getresponse()
        answer = json.loads(response.read())
        if response.status >= 400:
            raise ApiError(response.status, f"{method} {path}: {answer.get('message')}")
        return answer

    def create(self, item: Object, *, dry_run: bool = False) -> Object:
        """Returns the object as the server defaulted it."""
        made = self.request("POST", _collection_of(item) + ("?dryRun=All" if dry_run else ""), item)
        if item["kind"] == "PriorityClass" and not dry_run:
            wait_for(lambda: self._admits_class(made["metadata"]["name"]), "the PriorityClass")
        return made

    def _admits_class(self, name: str) -> bool:
        """Admission looks a class up in a cache, which lags."""
        spec = {"priorityClassName": name, "containers": [{"name": "c", "image": "i"}]}
        pod = {"metadata": {"generateName": "probe-"}, "spec": spec}
        try:
            self.request("POST", "/api/v1/namespaces/default/pods?dryRun=All", pod)
        except ApiError as error:
            return "no PriorityClass" not in str(error)
        return True

    def create_all(self, items: Iterable[Object]) -> list[Object]:
        """Creates several at a time, in no fixed order."""
        return list(self._workers.map(self.create, items))

    def get(self, item: Object) -> Object:
        return self.request("GET", object_path(item))

    def patch(self, item: Object, change: Object, subresource: str = "") -> Object:
        path = f"{object_path(item)}/{subresource}".rstrip("/")
        return self.request("PATCH", path, change, "application/merge-patch+json")

    def delete(self, item: Object, *, grace_seconds: int = 0) -> None:
        """With no kubelet, a bound pod that is given any grace stays terminating for good."""
        self.request("DELETE", f"{object_path(item)}?gracePeriodSeconds={grace_seconds}")

    def delete_all(self, kind: str, api_version: str = "v1", namespace: str | None = None) -> None:
        path = collection_path(kind, api_version, namespace)
        self.request("DELETE", f"{path}?gracePeriodSeconds=0")

    def items(self, kind: str, api_version: str = "v1", **query: str) -> list[Object]:
        """Every object of a kind, each with the `kind` and `apiVersion` that kubectl would add."""
        listing = self.request("GET", f"{collection_path(kind, api_version)}?{urlencode(query)}")
        return [{"apiVersion": api_version, "kind": kind, **item} for item in listing["items"]]
