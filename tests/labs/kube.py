"""A real Kubernetes control plane on loopback, by way of lab/kube-lab."""

import http.client
import json
import os
import socket
import ssl
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from tests.labs.kube_api import KubeApi, Object
from tests.labs.programs import cache_folder, require_commands, require_linux, run
from tests.labs.waiting import wait_for

SCRIPT = Path(__file__).parents[2] / "lab" / "kube-lab"


class KubeLab:
    """etcd and kube-apiserver for the length of a `with` block. Pods get bound but never run."""

    api: KubeApi
    url: str
    token: str

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.kubeconfig = folder / "kubeconfig"
        self.authority = folder / "certs" / "apiserver.crt"
        self.programs = Path(os.environ.get("KUBE_LAB_BIN") or cache_folder("kube") / "bin")

    def __enter__(self) -> Self:
        require_linux()
        require_commands("bash", "curl", "openssl", "setsid")
        if not (self.programs / "kube-apiserver").exists():
            require_commands("micromamba")
        try:
            run(SCRIPT, "up", self.folder)
            self.url, self.token = self._read("url"), self._read("token")
            self.api = KubeApi(self.url, self.token, self.authority)
        except BaseException:
            run(SCRIPT, "down", self.folder)
            raise
        return self

    def __exit__(self, *_: object) -> None:
        run(SCRIPT, "down", self.folder)
        self.api.close()

    def stop_api_server(self) -> None:
        """With SIGKILL. Returns once its port is free."""
        run(SCRIPT, "stop", self.folder, "kube-apiserver")
        url = urlsplit(self.url)

        def is_gone() -> bool:
            with socket.socket() as probe:
                return probe.connect_ex((url.hostname, url.port)) != 0

        wait_for(is_gone)

    def start_api_server(self, *flags: str) -> None:
        """On the same port and data. Returns once it is ready."""
        run(SCRIPT, "apiserver", self.folder, *flags)

    def restart_api_server(self, *flags: str) -> None:
        self.stop_api_server()
        self.start_api_server(*flags)

    def compact(self) -> None:
        """Makes etcd forget its history.

        The API server's own cache of it lasts until a restart, unless `--watch-cache=false`.
        """
        revision = self._ask_etcd("range", {"key": "AA=="})["header"]["revision"]
        self._ask_etcd("compaction", {"revision": revision, "physical": True})

    def kubeconfig_for(self, namespace: str, service_account: str) -> Path:
        """With a token of that account, which must exist."""
        account = f"/api/v1/namespaces/{namespace}/serviceaccounts/{service_account}"
        token = self.api.request("POST", f"{account}/token", {"spec": {}})["status"]["token"]
        path = self.folder / f"kubeconfig-{namespace}-{service_account}"
        return self.write_kubeconfig(path, {"token": token}, namespace=namespace)

    def write_kubeconfig(
        self, path: Path, user: Object, cluster: Object | None = None, namespace: str = ""
    ) -> Path:
        """`cluster` has fields to put over the lab's own."""
        own = {"server": self.url, "certificate-authority": str(self.authority)}
        context = {"cluster": "lab", "user": "lab", "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": own | (cluster or {})}],
            "users": [{"name": "lab", "user": user}],
            "contexts": [{"name": "lab", "context": context}],
        }
        path.write_text(json.dumps(config, indent=1))
        return path

    def start_controllers(self, *more: str) -> None:
        run(SCRIPT, "controllers", self.folder, ",".join(more))

    def start_scheduler(self, settings: Object | None = None) -> None:
        """The stock kube-scheduler; `settings` are fields of a KubeSchedulerConfiguration."""
        if settings is None:
            run(SCRIPT, "scheduler", self.folder)
            return
        # Given a configuration file, kube-scheduler ignores its flags for the connection.
        configuration = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(self.kubeconfig), "qps": 5000, "burst": 5000},
            **settings,
        }
        path = self.folder / "scheduler.json"
        path.write_text(json.dumps(configuration))
        run(SCRIPT, "scheduler", self.folder, "--config", path)

    def stop_scheduler(self) -> None:
        run(SCRIPT, "stop", self.folder, "kube-scheduler")

    def scheduler_metrics(self) -> dict[str, float]:
        """Each series, named with its labels as Prometheus prints them."""
        url = urlsplit(self._read("metrics"))
        # The lab's kube-scheduler keeps its self-signed certificate in memory only.
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        connection = http.client.HTTPSConnection(url.netloc, context=tls, timeout=120)
        try:
            connection.request("GET", url.path)
            lines = connection.getresponse().read().decode().splitlines()
        finally:
            connection.close()
        samples = (line.rpartition(" ") for line in lines if not line.startswith("#"))
        return {series: float(value) for series, _, value in samples}

    def _ask_etcd(self, verb: str, body: Object) -> Object:
        connection = http.client.HTTPConnection(urlsplit(self._read("etcd-url")).netloc, timeout=60)
        try:
            connection.request("POST", f"/v3/kv/{verb}", json.dumps(body))
            answer = json.load(connection.getresponse())
        finally:
            connection.close()
        assert "header" in answer or "has been compacted" in str(answer), answer
        return answer

    def _read(self, name: str) -> str:
        return (self.folder / name).read_text().strip()
