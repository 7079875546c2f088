"""`rollback`, `pause`, `resume` and `uninstall`."""

import json

from tests.backends.swarm.live import (
    PREFERS_JETSON,
    Controller,
    create_on,
    settles,
    spec_of,
    steering_in,
    versions,
)
from tests.labs import wait_for

STACK = """
version: "3.8"
services:
  api:
    image: lab/busybox
    command: [sh, -c, "trap exit TERM; sleep 9999 & wait"]
    environment: {KEY: %s}
    volumes: %s
    deploy:
      update_config: %s
      placement: {constraints: [node.hostname ==~ jetson-nano]}
volumes:
  data:
"""


def environment(swarm):
    return spec_of(swarm, "api")["TaskTemplate"]["ContainerSpec"]["Env"]


def test_rollback_survives_a_move_and_keeps_secrets_out_of_labels(swarm):
    pinned = ("--constraint", "node.hostname!=jetson-nano", "--update-monitor", "100ms")
    create_on(swarm, "api", PREFERS_JETSON, {"pi": 1}, "--env", "KEY=old-secret", *pinned)
    swarm.docker("node", "update", "--availability", "pause", "jetson-nano")
    changes = ("--env-add", "KEY=new-secret", "--constraint-rm", pinned[1])
    swarm.docker("service", "update", "-d", "--no-resolve-image", *changes, "api")
    wait_for(lambda: swarm.api("/services/api").get("UpdateStatus", {}).get("State") == "completed")
    swarm.docker("node", "update", "--availability", "active", "jetson-nano")
    controller = Controller(swarm)
    controller.says("moved")
    objects = [each for kind in ("services", "nodes", "configs") for each in swarm.api(f"/{kind}")]
    assert "secret" not in json.dumps([each["Spec"]["Labels"] for each in objects])
    assert "secret" not in controller.process.output()

    swarm.docker("service", "rollback", "-d", "api")
    controller.says("rollback")
    assert environment(swarm) == ["KEY=old-secret"]
    swarm.roost("rollback", "api")  # Asked twice in a moment, it is one rollback.
    assert environment(swarm) == ["KEY=old-secret"]
    swarm.roost("rollback", "api")
    assert environment(swarm) == ["KEY=new-secret"]

    swarm.docker("service", "rm", "api")
    wait_for(lambda: len(swarm.api("/configs")) == 1, "the saved spec to go with its service")


def test_a_pause_needs_no_controller_and_holds_for_the_next(swarm):
    create_on(swarm, "api", PREFERS_JETSON, {"pi": 1})
    assert "Did you mean `api`" in swarm.roost("pause", "apii", check=False).stderr
    swarm.roost("pause")
    assert "No controller is alive" in swarm.roost("status").stdout
    before = versions(swarm)
    Controller(swarm).looks_again(2)
    assert versions(swarm) == before
    assert swarm.roost("resume", "api", check=False).returncode == 2
    swarm.roost("resume")
    settles(swarm, "api", {"jetson-nano": 1})


def test_what_a_later_roost_has_stored_is_refused_and_left_as_it_is(swarm):
    later = json.dumps({"version": 2, "paused": {"in": "another shape"}})
    create_on(swarm, "api", PREFERS_JETSON, {"pi": 1})
    saved = f"roost.previous={swarm.api('/services/api')['ID']}"
    swarm.docker("config", "create", "--label", saved, "roost-previous-api", "-", input=later)
    swarm.docker(
        "config", "create", "--label", f"roost.board={later}", "roost-board", "-", input="x"
    )
    before = versions(swarm), swarm.api("/configs/roost-board")
    for words in ["pause"], ["status"], ["rollback", "api"]:
        result = swarm.roost(*words, check=False)
        assert result.returncode == 3
        assert "has format 2, from a later version of roost" in result.stderr
    assert (versions(swarm), swarm.api("/configs/roost-board")) == before


def test_uninstall_leaves_no_trace_and_restarts_nothing(swarm):
    swarm.docker("node", "update", "--label-add", "disk=ssd", "nuc")
    own = ("--constraint", "node.role==worker", "--label", "team=web")
    create_on(swarm, "a", [{"separate": "b"}, *PREFERS_JETSON], {"nuc": 1}, *own)
    create_on(swarm, "b", None, {"pi": 1})
    controller = Controller(swarm)
    controller.says("moved")
    controller.process.terminate()
    controller.process.wait()
    tasks, before = swarm.task_ids("a") | swarm.task_ids("b"), versions(swarm)

    assert "roost.allow.a" in swarm.roost("uninstall", "--dry-run").stdout
    assert swarm.roost("uninstall", input="n\n", check=False).returncode == 2
    assert versions(swarm) == before
    swarm.roost("uninstall", "--yes")
    assert "roost" not in json.dumps([swarm.api(f"/{k}") for k in ("services", "nodes", "configs")])
    assert spec_of(swarm, "a")["Labels"] == {"team": "web"}
    assert spec_of(swarm, "a")["TaskTemplate"]["Placement"]["Constraints"] == [own[1]]
    assert swarm.api("/nodes/nuc")["Spec"]["Labels"] == {"disk": "ssd"}
    assert swarm.task_ids("a") | swarm.task_ids("b") == tasks


def test_a_rollback_stays_beside_local_data(swarm, tmp_path):
    file = tmp_path / "stack.yml"
    for key in ("old", "new"):
        file.write_text(STACK % (key, "[data:/data]", "{order: start-first, monitor: 100ms}"))
        swarm.roost("deploy", "-c", file, "s")
    before = swarm.task_ids("s_api")
    swarm.roost("rollback", "s_api")
    assert spec_of(swarm, "s_api")["TaskTemplate"]["ContainerSpec"]["Env"] == ["KEY=old"]
    assert swarm.running("s_api") == {"jetson-nano": 1}
    assert swarm.task_ids("s_api") != before
    assert not steering_in(swarm)


def test_an_update_config_with_no_order_still_moves_start_first(swarm, tmp_path):
    file = tmp_path / "stack.yml"
    file.write_text((STACK % ("x", "[]", "{parallelism: 1}")).replace("lab/busybox", "lab/on-pi"))
    swarm.docker("tag", "lab/busybox", "lab/on-pi")
    for node in ("jetson-nano", "nuc"):
        swarm.docker("node", "update", "--availability", "pause", node)
    swarm.roost("deploy", "-c", file, "s")
    before = swarm.task_ids("s_api")
    swarm.docker("node", "update", "--availability", "active", "jetson-nano")
    assert "No such image" in swarm.roost("rebalance", "--apply", "--yes", check=False).stderr
    assert swarm.task_ids("s_api") == before
