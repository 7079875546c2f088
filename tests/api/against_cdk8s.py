"""The real cdk8s-plus, and the ways in which roost's manifests differ from its on purpose."""

import os
import shutil
from importlib import import_module
from types import SimpleNamespace

import pytest

from roost.api.kubernetes.pod_spec import pod_spec_path

# docs/reference/cdk8s.md has a row for each, and test_cdk8s.py a test.
DIFFERENCES = (
    "Own label",
    "Defaults",
    "Equal labels",
    "Two required attracts",
    "Two required colocates",
    "assign",
    "spread",
    "Namespaces by name",
    "Namespaces by what they lack",
    "A peer with no namespace",
    "Repeats",
    "Updates",
    "A limit alone",
)
ADDRESS = "cdk8s.io/metadata.addr"


def load():
    if shutil.which("node") is None:
        pytest.skip("cdk8s-plus needs `node` on PATH")
    os.environ.setdefault("JSII_SILENCE_WARNING_END_OF_LIFE_NODE_VERSION", "1")
    return SimpleNamespace(core=import_module("cdk8s"), plus=import_module("cdk8s_plus_33"))


class Chart:
    """Builds workloads in cdk8s-plus. Its classes are attributes: `chart.Node`, `chart.Pods`."""

    def __init__(self, library):
        self.core, self._plus = library.core, library.plus
        self.scope = self.core.Chart(self.core.App(), "test")  # `Testing.chart` leaves a folder.
        self._names = {}

    def __getattr__(self, name):
        return getattr(self._plus, name)

    def workload(self, kind, name, namespace=None, container=None, **props):
        if kind == "CronJob":
            props["schedule"] = self.core.Cron.daily()
        if kind == "StatefulSet":
            ports = [self.ServicePort(port=80)]
            props["service"] = self.Service(self.scope, f"{name}-service", ports=ports)
        made = getattr(self._plus, kind)(
            self.scope,
            name,
            metadata=self.core.ApiObjectMetadata(name=name, namespace=namespace),
            containers=[self.ContainerProps(image="app", **(container or {}))],
            **props,
        )
        self._names[made.pod_metadata.get_label(ADDRESS)] = name
        return made

    def manifest(self, name):
        """With roost's label in place of cdk8s's, the one difference that every fragment has."""
        listed = self.core.Testing.synth(self.scope)
        return self._relabeled(next(each for each in listed if each["metadata"]["name"] == name))

    def _relabeled(self, value):
        if isinstance(value, list):
            return [self._relabeled(each) for each in value]
        if not isinstance(value, dict):
            return value
        own = {"roost/workload": self._names[value[ADDRESS]]} if ADDRESS in value else {}
        return own | {key: self._relabeled(each) for key, each in value.items() if key != ADDRESS}


def pod_spec(manifest):
    for key in pod_spec_path(manifest):
        manifest = manifest[key]
    return manifest


def scheduling(manifest):
    fields = ("affinity", "tolerations", "nodeName", "nodeSelector", "topologySpreadConstraints")
    return {field: value for field, value in pod_spec(manifest).items() if field in fields}
