"""A real Kubernetes control plane on loopback, by way of lab/kube-lab."""

import http.client
import json
import os
import ssl
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from tests.labs.kube_api import KubeApi, Object
from tests.labs.programs import cache_folder, require_commands, require_linux, run

SCRIPT = Path(__file__).parents[2] / "lab" / "kube-lab"


class KubeLab:
    """etcd and kube-apiserver for the length of a `with` block. Pods get bound but never run."""

    api: KubeApi

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.kubeconfig = folder / "kubeconfig"
        self.programs = Path(os.environ.get("KUBE_LAB_BIN") or cache_folder("kube") / "bin")

    def __enter__(self) -> Self:
        require_linux()
        require_commands("bash", "curl", "openssl", "setsid")
        if not (self.programs / "kube-apiserver").exists():
            require_commands("micromamba")
        try:
            run(SCRIPT, "up", self.folder)
            authority = self.folder / "certs" / "apiserver.crt"
            self.api = KubeApi(self._read("url"), self._read("token"), authority)
        except BaseException:
            run(SCRIPT, "down", self.folder)
            raise
        return self

    def __exit__(self, *_: object) -> None:
        run(SCRIPT, "down", self.folder)
        self.api.close()

    def start_controllers(self) -> None:
        run(SCRIPT, "controllers", self.folder)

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

    def _read(self, name: str) -> str:
        return (self.folder / name).read_text().strip()
