"""The file that `roost deploy` hands to Docker."""

import json

import msgspec
import pytest

from roost.backends.swarm.deploy import load_stack
from roost.backends.swarm.deploy.specs import Extras
from roost.backends.swarm.fences.constraints import Fence
from roost.formats.docker_json import Service, read_service
from roost.formats.sources import Source
from roost.model import InputError

MIXED = """
services:
  web:
    image: x
    x-roost:
      - attract: node.labels.disk == /^ssd$$/
        weight: 3
      - separate: {labels: {team: 7}}
    deploy:
      labels: ['roost.rules=[{spread: node.labels.rack, weight: 2}]']
      placement:
        constraints:
          - node.hostname ==~ b
          - node.role == worker
          - node.labels.roost.allow.s_web == yes
          - node.hostname ==~ a
        preferences: [{spread: node.labels.zone}]
"""


def load(text, **environ):
    return load_stack("s", [Source("/stacks/s.yml", text)], environ)


def test_the_running_service_reads_as_the_rules_that_were_planned():
    stack = load(MIXED)
    web = json.loads(stack.render({}).replace(b"$$", b"$"))["services"]["web"]
    assert "x-roost" not in web
    placement = {
        "Constraints": web["deploy"]["placement"]["constraints"],
        "Preferences": [{"Spread": {"SpreadDescriptor": "node.labels.zone"}}],
    }
    labels = {**web["deploy"]["labels"], "com.docker.stack.namespace": "s"}
    spec = {"Name": "s_web", "Labels": labels, "TaskTemplate": {"Placement": placement}}
    running, warnings = read_service(msgspec.convert({"ID": "1", "Spec": spec}, Service))
    [planned] = stack.reading.workloads
    assert (running.rules, warnings) == (planned.rules, [])
    assert len(planned.rules) == 7
    assert json.loads(labels["roost.rules"])[2:4] == ["node.hostname ==~ b", "node.hostname ==~ a"]


def test_a_fence_joins_the_files_own_constraints_and_labels():
    extras = Extras(replicas=0, fence=Fence(("node.labels.a == b",), {"MaxReplicas": 1}))
    deploy = json.loads(load(MIXED).render({"web": extras}))["services"]["web"]["deploy"]
    assert deploy["replicas"] == 0
    assert deploy["placement"]["max_replicas_per_node"] == 1
    assert deploy["placement"]["constraints"][::2] == ["node.role == worker", "node.labels.a == b"]
    assert json.loads(deploy["labels"]["roost.fence"])["constraints"] == ["node.labels.a == b"]
    assert "roost.rules" in deploy["labels"]


@pytest.mark.parametrize(
    ("text", "version"),
    [
        ("web: {image: x}", "3"),
        ("version: '2.4'\nname: n\nservices: {web: {image: x, depends_on: {}}}", "3"),
        ("version: '3.1'\nx-a: 1\nservices: {web: {image: x, x-b: 1}}", "3.8"),
        ("version: '3.12'\nservices: {web: {image: x}}", "3.12"),
    ],
)
def test_any_version_becomes_one_that_docker_takes(text, version):
    expected = {"version": version, "services": {"web": {"image": "x"}}}
    assert json.loads(load(text).render({})) == expected


@pytest.mark.parametrize(
    ("service", "message"),
    [
        ("{image: x, user: '${WHO:?say who}'}", "needs the variable WHO"),
        ("{build: .}", "needs an `image`"),
        ("{image: x, deploy: {labels: {roost.steering: x}}}", "roost writes the label"),
    ],
)
def test_what_cannot_be_deployed_is_refused_with_its_line(service, message):
    with pytest.raises(InputError, match=f"^/stacks/s.yml:2: .*{message}"):
        load(f"services:\n  web: {service}")
