import os

import pytest
import yaml

from roost.formats.compose import load_project
from roost.formats.reading import ReadOptions
from roost.model import InputError

BASE = """
    services:
      web:
        image: w
        command: [a, b]
        labels: {team: red, tier: front}
        ports: ["80:80"]
        volumes: ["data:/data"]
        networks: [front]
        deploy:
          replicas: 2
          placement: {constraints: [node.role==worker]}
      db: {image: d}
"""


@pytest.fixture
def load(write):
    def load_texts(*texts, **options):
        sources = [write(f"{number}.yml", text) for number, text in enumerate(texts, 1)]
        return load_project(sources, ReadOptions(**options))

    return load_texts


def test_each_kind_of_key_merges_in_its_own_way(load):
    override = """
        services:
          web:
            command: [c]
            labels: [team=blue]
            ports: ["80:80/tcp", "81:80"]
            volumes: ["./here:/data"]
            networks: {back: {aliases: [w]}}
            deploy:
              replicas:
              placement: {constraints: [node.role==worker, node.labels.a==b]}
    """
    project = load(BASE, override)
    assert project.plain()["services"]["web"] == {
        "image": "w",
        "command": ["c"],
        "labels": ["team=blue", "tier=front"],
        "ports": ["80:80/tcp", "81:80"],
        "volumes": ["./here:/data"],
        "networks": {"front": None, "back": {"aliases": ["w"]}},
        "deploy": {
            "replicas": 2,
            "placement": {"constraints": ["node.role==worker", "node.labels.a==b"]},
        },
    }
    constraints = project.services["web"].at("deploy", "placement", "constraints").sequence
    assert [item.origin.place for item in constraints] == ["1.yml:11", "2.yml:10"]


def test_reset_and_override(load):
    override = """
        services:
          db: !reset
          web:
            labels: {tier: !reset null}
            ports: !override ["81:80"]
            deploy: {placement: !reset {}}
    """
    [web] = load(BASE, override).plain()["services"].values()
    assert (web["labels"], web["ports"]) == (["team=red"], ["81:80"])
    assert web["deploy"] == {"replicas": 2}


def test_a_reset_that_compose_ignores_is_a_warning(load):
    project = load(
        "services: {web: {image: w, labels: [a=b]}}", "services: {web: {labels: {a: !reset null}}}"
    )
    assert project.plain()["services"]["web"]["labels"] == ["a=b"]
    assert [warning.origin.place for warning in project.warnings] == ["2.yml:1"]


def test_extends_chains_across_folders_and_keeps_paths(load, write):
    write("lib/a.yml", "services: {a: {extends: {file: b.yml, service: b}, scale: 2}}")
    write("lib/b.yml", "services: {b: {image: b, env_file: e.env, volumes: ['./d:/d'], user: u}}")
    project = load("services: {web: {extends: {file: lib/a.yml, service: a}, user: !reset null}}")
    assert project.plain()["services"]["web"] == {
        "image": "b",
        "env_file": os.path.abspath("lib/e.env"),
        "volumes": [f"{os.path.abspath('lib/d')}:/d"],
        "scale": 2,
    }


def test_an_included_project_has_its_own_dotenv(load, write):
    write("part/.env", "A=inner\nB=inner")
    write("part/c.yml", "name: other\nservices: {db: {image: $A-$B}}\nvolumes: {data: }")
    project = load("include: [part/c.yml]\nservices: {web: {image: x$B}}", environ={"A": "outer"})
    assert project.name == "shop"
    assert project.plain() == {
        "services": {"db": {"image": "outer-inner"}, "web": {"image": "x"}},
        "volumes": {"data": None},
    }


@pytest.mark.parametrize(
    ("options", "active"),
    [
        ({}, ["web"]),
        ({"profiles": ("debug",)}, ["web", "shell"]),
        ({"environ": {"COMPOSE_PROFILES": "ops, debug"}}, ["web", "shell", "backup"]),
        ({"profiles": ("*",)}, ["web", "shell", "backup"]),
        ({"scale": {"backup": 1}}, ["web", "backup"]),
    ],
)
def test_profiles(load, options, active):
    text = "services: {web: {}, shell: {profiles: [debug]}, backup: {profiles: [ops]}}"
    assert list(load(text, **options).services) == active


def test_the_name_comes_from_the_flag_the_variable_the_file_or_the_folder(load, write):
    named, variable = "name: Filed\nservices: {a: {}}", {"COMPOSE_PROJECT_NAME": "varied"}
    assert load(named, stack="flagged", environ=variable).name == "flagged"
    assert load(named, environ=variable).name == "varied"
    assert load(named).name == "filed"
    assert (
        load_project([write("_My.App/c.yml", "services: {a: {}}")], ReadOptions()).name == "myapp"
    )


def test_version_1_has_its_services_at_the_top(load):
    project = load("web: {image: w}\nversion: {image: v}", "web: {mem_limit: 1g}")
    assert project.plain() == {
        "services": {"web": {"image": "w", "mem_limit": "1g"}, "version": {"image": "v"}}
    }


def test_a_project_written_out_reads_back_the_same(load):
    project = load(BASE, "services: {web: {command: echo $$HOME $A}}", environ={"A": "$B"})
    assert project.plain()["services"]["web"]["command"] == "echo $HOME $B"
    assert load(yaml.safe_dump(project.plain(escaped=True))).plain() == project.plain()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no service here"),
        ("- a", "is a mapping"),
        ("volumes: {a: }", "override file"),
        ("services: [a]", "not a list"),
        ("service: {web: {image: w}}", "Did you mean `services`"),
        ("{version: '3', web: {image: w}}", "indent it under `services:`"),
        ("services: {a: {extends: b}, b: {extends: a}}", "circle"),
        ("services: {web: {extends: bsae}, base: {}}", "Did you mean `base`"),
        ("services: {a: {extends: {file: none.yml, service: a}}}", "no file `none.yml`"),
        ("include: [1.yml]", "leads back"),
        ("services: {a: {profiles: [x]}}", "none is active"),
    ],
)
def test_bad_projects(load, text, message):
    with pytest.raises(InputError, match=rf"^1\.yml:1: .*{message}"):
        load(text)
