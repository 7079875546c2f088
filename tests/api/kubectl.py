"""The lab's kubectl, for commands that need no server."""

import subprocess

import pytest

from tests.labs import KubeLab, LabUnavailable
from tests.labs.programs import installing


def offline_kubectl(folder):
    lab = KubeLab(folder)
    with installing("kube"):  # Waits for an installation that is under way.
        is_there = (lab.programs / "kubectl").exists()
    if not is_there:
        try:
            with lab:  # Its first start installs the programs.
                pass
        except LabUnavailable as lack:
            pytest.skip(f"no kubectl: {lack}")
    config = folder / "no-cluster"
    config.write_text("{apiVersion: v1, kind: Config}")

    def run(*words, stdin=None):
        return subprocess.run(
            [lab.programs / "kubectl", *words],
            input=stdin,
            env={"KUBECONFIG": str(config), "HOME": str(folder)},
            capture_output=True,
            text=True,
            check=False,
        )

    return run
