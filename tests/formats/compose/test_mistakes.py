import copy
import json
import re

import pytest
import yaml

from roost.formats.compose import read_compose
from roost.formats.reading import ReadOptions
from roost.formats.sources import Source
from roost.model import InputError


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("deploy: {max_replicas_per_node: 1}", "`deploy.placement.max_replicas_per_node`"),
        ("placement: {constraints: []}", "`deploy.placement`"),
        ("replicas: 2", "`deploy.replicas`"),
        ("replica: 2", "`deploy.replicas`"),
        ("deploy: {replica: 2}", "Did you mean `replicas`"),
        ("deploy: {placement: {constraint: []}}", "Did you mean `constraints`"),
        ("deploy: {resources: {requests: {}}}", "`deploy.resources.reservations`"),
        ("deploy: {placement: {constraints: node.role==worker}}", "takes a list"),
        ("deploy: {placement: {constraints: [node.role: worker]}}", "a constraint is text"),
        ("deploy: {placement: {preferences: [node.labels.a]}}", "spread: node.labels.zone"),
        ("deploy: {mode: globl}", "Did you mean `global`"),
        ("deploy: {mode: global, replicas: 2}", "takes no `replicas`"),
        ("deploy: {replicas: -1}", "whole number"),
        ("scale: 2\ndeploy: {replicas: 3}", "differs from `deploy.replicas` at 1.yml:5"),
        ("container_name: w\nscale: 2", "can't have 2 replicas"),
        ("roost: []", "`x-roost`"),
        ("labels: {roost.rules: [separate: db]}", "put it in quotes"),
        ("links: [dbb]", "Did you mean `db`"),
        ("ports: ['80-82:80-81']", "differ in length"),
        ("ports: ['70000:80']", "not a valid port"),
        ("ports: [{target: 80, publish: 80}]", "Did you mean `published`"),
    ],
)
def test_refusals(read_web, text, words):
    with pytest.raises(InputError, match=rf"^1\.yml:4: .*{re.escape(words)}"):
        read_web(text)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("deploy: {x-roost: [separate: db]}", "beside the service"),
        ("x-rost: [separate: db]", "write `x-roost`"),
        ("labels: ['constraint:node==a']", "Move it to `environment`"),
        ("x-roost: [separate: dbb]", "Did you mean `db`"),
        ("environment: ['affinity:container!=a', 'affinity:container!=b']", "keeps the last"),
        ("env_file: none.env", "no such file"),
        ("mem_limit: 1g\ndeploy: {}", "--as engines"),
        ("cpu_shares: 512", "books nothing"),
        ("restrat: always", "Did you mean `restart`"),
    ],
)
def test_warnings(read_web, text, words):
    [warning] = read_web(text).warnings
    assert warning.origin.place == "1.yml:4"
    assert words in warning.why


def test_rules_at_the_top_of_the_file_are_a_warning(read_web):
    [warning] = read_web("", "x-roost: [separate: db]").warnings
    assert "no effect" in warning.why


def test_a_key_newer_than_the_stacks_version_is_a_warning(read_web):
    reading = read_web("deploy: {placement: {max_replicas_per_node: 1}}", "version: '3.7'")
    assert ["needs 3.8" in warning.why for warning in reading.warnings] == [True]


def test_an_override_file_alone_is_called_incomplete(read):
    with pytest.raises(InputError, match=r"^1\.yml:2: .*override file.*incomplete"):
        read("services:\n  web:\n    deploy: {replicas: 2}")


EVERY_KEY = """
version: "3.7"
name: n
include: [{path: [part.yml], env_file: e, project_directory: .}]
volumes: {v: {driver: local, driver_opts: {type: nfs}}}
services:
  web:
    extends: {file: part.yml, service: db}
    profiles: []
    platform: linux
    container_name: c
    labels: [a=b]
    environment: {A: b}
    env_file: [{path: e, required: false}]
    links: [db]
    volumes_from: [db]
    network_mode: host
    networks: [n]
    expose: [1]
    gpus: [{count: 1}]
    mem_limit: 1g
    ports: ["1:1", {target: 2, published: 2, mode: host}]
    volumes: ["v:/v", {type: bind, source: /a, target: /a}]
    x-roost: [{separate: db}]
    deploy:
      mode: replicated
      replicas: 1
      update_config: {order: stop-first}
      placement: {constraints: [node.id==a], preferences: [{spread: a}], max_replicas_per_node: 1}
      resources:
        reservations:
          cpus: 1
          devices: [{capabilities: [gpu]}]
          generic_resources: [{discrete_resource_spec: {kind: k, value: 1}}]
"""


def paths_in(value, path=()):
    if isinstance(value, dict | list):
        for step in value if isinstance(value, dict) else range(len(value)):
            yield (*path, step)
            yield from paths_in(value[step], (*path, step))


@pytest.mark.parametrize("wrong", [None, -1.5, "\0:/$X", [[]], {"a": {"b": None}}], ids=repr)
def test_any_value_of_the_wrong_kind_is_read_or_refused_with_a_line(write, wrong):
    write("part.yml", "services: {db: {image: d}}")
    write("e", "")
    document = yaml.safe_load(EVERY_KEY)
    whole = Source("whole.yml", EVERY_KEY)
    assert len(read_compose([whole], ReadOptions()).workloads) == 2
    places = set()
    for *parents, last in paths_in(document):
        changed = holder = copy.deepcopy(document)
        for step in parents:
            holder = holder[step]
        holder[last] = wrong
        broken = Source("broken.yml", json.dumps(changed))
        for sources, run_as in (([broken], "engines"), ([whole, broken], "stack")):
            try:
                read_compose(sources, ReadOptions(run_as=run_as))
            except InputError as error:
                places.add(error.origin.place)
    assert places
    assert all(re.fullmatch(r".*\.yml:\d+", place) for place in places), places
