"""A control plane with real kubelets, by way of lab/kube-nodes."""

import os
import subprocess
from pathlib import Path
from typing import Self

from tests.labs.kube import KubeLab
from tests.labs.programs import LabUnavailable, require_commands, run

SCRIPT = Path(__file__).parents[2] / "lab" / "kube-nodes"
LACKS_CGROUP_V1 = "lab/kube-nodes needs cgroup v1"
IMAGE = "lab/busybox:1"


class KubeletLab(KubeLab):
    """Its pods run, and its Services answer on the nodes' networks.

    With `accounts`, pods can reach the API server as their service accounts.
    """

    def __init__(self, folder: Path, *names: str, accounts: bool = False) -> None:
        super().__init__(folder)
        self.names, self.accounts = names, accounts

    def __enter__(self) -> Self:
        if os.geteuid():
            raise LabUnavailable("lab/kube-nodes needs root")
        if not Path("/sys/fs/cgroup/memory").is_dir():
            raise LabUnavailable(LACKS_CGROUP_V1)
        require_commands("apt-get", "dpkg", "unshare", "nsenter")
        super().__enter__()
        try:
            accounts = f"KUBE_LAB_ACCOUNTS={'1' if self.accounts else ''}"
            run("env", accounts, SCRIPT, "up", self.folder, *self.names)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if (self.folder / "nodes" / ".names").exists():
            run(SCRIPT, "down", self.folder)
        super().__exit__()

    def load(self, archive: Path) -> None:
        """Gives every node the images that `docker save` wrote."""
        run(SCRIPT, "load", self.folder, archive)

    def logs(self, namespace: str, pod: str = "*") -> str:
        """From the nodes' disks, since the API server can't reach a kubelet."""
        files = self.folder.glob(f"nodes/*/var/log/pods/{namespace}_{pod}_*/*/*.log")
        return "".join(file.read_text() for file in sorted(files))

    def start_on(self, node: str, *command: str) -> subprocess.Popen[str]:
        """On that node's network."""
        words = [str(SCRIPT), "exec", str(self.folder), node, *command]
        return subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
