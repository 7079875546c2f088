"""A container gets its data or a refusal, whatever is slow, down, renamed or forgotten."""

import json

import pytest

from tests.backends.gateway.projects import Project
from tests.labs import wait_for
from tests.labs.cables import cables_to
from tests.labs.docker import IMAGE
from tests.labs.gateway import IDLE, LabGateway

ON_E1, ON_E2 = "constraint:node==e1", "constraint:node==~e2"


@pytest.fixture(autouse=True)
def no_volumes(engines):
    engines.remove_volumes()


@pytest.fixture
def project(compose_binary, tmp_path):
    return lambda gateway: Project(gateway, compose_binary, tmp_path)


def start_db(compose, mount):
    compose.write(volumes=["data"], db={"volumes": [mount], "environment": [ON_E2]})
    compose("up", "-d")
    compose("exec", "db", "sh", "-c", "echo kept > /data/token")


def change_db(compose, mount, *environment, check=False):
    compose.write(volumes=["data"], db={"volumes": [mount], "environment": ["A=b", *environment]})
    return compose("up", "-d", check=check)


def token(compose):
    return compose("exec", "db", "cat", "/data/token").stdout.strip()


def volumes_by_engine(lab):
    listed = {n: lab.api("/volumes", node=n)["Volumes"] or () for n in lab.running_nodes()}
    return {node: [each["Name"] for each in found] for node, found in listed.items() if found}


def test_an_anonymous_volume_is_kept_when_its_engine_is_slow_or_down(engines, project):
    cables = cables_to(engines)
    gateway = LabGateway(engines, engines=[f"--engine={n}={c.url}" for n, c in cables.items()])
    compose = project(gateway)
    start_db(compose, "/data")
    before = volumes_by_engine(engines)
    cables["e2"].slow(3.5)
    change_db(compose, "/data", check=True)
    assert cables["e2"].delayed
    cables["e2"].mend()
    assert token(compose) == "kept"

    engines.stop("e2")
    gateway.says("event=engine-down")
    for _ in range(2):
        assert "is on e2; start e2 again" in change_db(compose, "/data", "C=d").stderr
        gateway.process.end()
        gateway.start()
    engines.start("e2")
    gateway.says("event=engine-up engine=e2")
    gateway.docker("volume", "prune", "-f")
    assert volumes_by_engine(engines) == before


@pytest.mark.parametrize("change", ["nothing", "name", "ledger"])
def test_an_engine_that_is_down_at_the_start_keeps_its_data(engines, project, change):
    gateway = LabGateway(engines, engines=[f"--engine={engines.url(n)}" for n in engines.names])
    start_db(project(gateway), "data:/data")
    gateway.process.end()
    engines.stop("e2")
    prefix = "new-{}=" if change == "name" else ""
    flags = [f"--engine={prefix.format(n)}{engines.url(n)}" for n in engines.names]
    ledger = None if change == "ledger" else gateway.ledger
    compose = project(gateway := LabGateway(engines, engines=flags, ledger=ledger))
    refusal = change_db(compose, "data:/data")
    assert refusal.returncode
    assert ("never seen" in refusal.stderr) == (change == "ledger")
    assert "e2" in refusal.stderr
    assert gateway.create(Volumes={"/fresh": {}})[0] == (503 if change == "ledger" else 201)
    assert gateway.create()[0] == 201
    assert "ci_data" not in json.dumps(volumes_by_engine(engines)).replace("ci_data.roost", "")

    engines.start("e2")
    gateway.says("event=engine-up", times=3)
    change_db(compose, "data:/data", check=True)
    assert token(compose) == "kept"


def test_volumes_of_one_name_are_never_taken_for_one(engines):
    for node in ("e1", "e2"):
        script = f"echo {node} > /v/token"
        engines.docker("run", "--rm", "-v", "twin:/v", IMAGE, "sh", "-c", script, node=node)
    gateway = LabGateway(engines)
    listed = gateway.docker("volume", "ls", '--format={{.Name}} {{.Label "roost.node"}}')
    assert sorted(listed.splitlines()) == ["twin e1", "twin e2"]
    _, refusal = gateway.create(HostConfig={"Binds": ["twin:/v"]})
    assert "e1 and e2 each have a volume twin" in refusal["message"]
    assert gateway.request("DELETE", "/volumes/twin")[0] == 409

    run = ("run", "--name=user", "-v", "twin:/v")
    assert gateway.docker(*run, "-e", "constraint:node==e2", IMAGE, "cat", "/v/token") == "e2"
    gateway.docker("rm", "user")
    assert gateway.docker(*run, IMAGE, "cat", "/v/token") == "e2"

    engines.docker("volume", "create", "idle", node="e1")
    with engines.frozen("e2"):
        gateway.says("event=engine-down")
        assert gateway.request("POST", "/v1.41/volumes/prune")[1]["VolumesDeleted"] == ["idle"]
    gateway.says("event=engine-up engine=e2", times=2)
    gateway.docker("volume", "rm", "e1/twin")
    assert volumes_by_engine(engines) == {"e2": ["twin"]}


def test_a_bind_leads_back_to_the_engine_that_had_it(engines, project):
    # Of a lab node's folders, only /etc is its own and outlasts a restart.
    gateway, mount = LabGateway(engines), "/etc/db-data:/data"
    compose = project(gateway)
    start_db(compose, mount)
    compose("down")
    gateway.create(Env=["constraint:node==e2"])
    gateway.process.end()
    gateway.start()
    change_db(compose, mount, check=True)
    assert token(compose) == "kept"
    assert gateway.docker("run", "--rm", "-v", f"{mount}:ro", IMAGE, "cat", "/data/token") == "kept"
    assert gateway.create("other", HostConfig={"Binds": [mount]}, Env=[ON_E1])[0] == 201
    assert compose("run", "--rm", "-T", "db", "cat", "/data/token").stdout == "kept\n"
    gateway.docker("rm", "other")
    assert "is on e2" in change_db(compose, mount, ON_E1).stderr

    compose("down")
    engines.stop("e2")
    gateway.says("event=engine-down")
    assert "bind /etc/db-data is on e2; start e2 again" in change_db(compose, mount).stderr
    assert "is on e2" in change_db(compose, f"{mount}:ro").stderr
    leaving = {"roost.rules": "[move: stop-first]"}
    compose.write(db={"volumes": [mount], "labels": leaving})
    compose("up", "-d")


def test_a_nameless_container_and_a_volume_over_a_folder_find_their_engine(engines):
    gateway = LabGateway(engines)
    gateway.docker("run", "--rm", "-e", ON_E2, "-v", "/etc/job:/d", IMAGE, "touch", "/d/token")
    declare = ("volume", "create", "-o", "type=none", "-o", "o=bind", "-o", "device=/etc/job", "vo")
    for rules in (["-e", ON_E2], []):
        gateway.docker(*declare)
        assert (
            gateway.docker("run", "--name=db", *rules, "-v", "vo:/d", IMAGE, "ls", "/d") == "token"
        )
        gateway.docker("rm", "db")
        gateway.docker("volume", "rm", "vo")
    engines.stop("e2")
    gateway.says("event=engine-down")
    assert "is on e2" in gateway.create(HostConfig={"Binds": ["/etc/job:/d"]})[1]["message"]


def test_engines_that_swap_names_keep_their_containers(engines, tmp_path):
    def declare(**nodes):
        listed = [{"name": name, "url": engines.url(node)} for name, node in nodes.items()]
        (tmp_path / "cluster.yml").write_text(json.dumps({"nodes": listed}))

    declare(a="e1", b="e2")
    gateway = LabGateway(engines, engines=["--cluster", tmp_path / "cluster.yml"])
    gateway.create("db", HostConfig={"Binds": ["kept:/d"]}, Env=["constraint:node==b"])
    engines.stop("e2")
    gateway.says("event=engine-down")
    declare(b="e1", a="e2")
    gateway.says("event=engine-up engine=b", times=2)
    assert "the engine a is down" in gateway.request("GET", "/containers/db/json")[1]["message"]
    assert "kept is on a" in gateway.create(HostConfig={"Binds": ["kept:/d"]})[1]["message"]
    assert gateway.request("GET", "/volumes/kept")[0] == 503


def test_sockets_devices_and_system_files_hold_nothing(engines):
    gateway = LabGateway(engines)
    binds = ["/var/run/docker.sock:/s", "/dev/null:/n", "/etc/localtime:/t", "/etc/conf:/c:ro"]
    for node in ("e1", "e2"):
        fields = {"HostConfig": {"Binds": binds}, "Env": [f"constraint:node=={node}"]}
        assert gateway.create("agent", **fields)[0] == 201
        gateway.docker("rm", "agent")


def test_only_what_may_leave_its_data_is_rescheduled(engines):
    gateway = LabGateway(engines, "--reschedule-after=1")
    mounts = {"bound": "/etc/x:/x", "anonymous": "/x", "named": "named:/x"}
    for name, mount in mounts.items():
        flags = ("run", "-d", "-e", ON_E2, "-e", "reschedule:on-node-failure")
        gateway.docker(*flags, "--name", name, "-v", mount, IMAGE, *IDLE)
        leaving = ("-l", "roost.rules=[move: stop-first]", "-v", mount.replace("named", "cache"))
        gateway.docker(*flags, "--name", f"free-{name}", *leaving, IMAGE, *IDLE)
    wait_for(lambda: gateway.recipes() == 6, "the gateway to see them run")
    engines.stop("e2")
    gateway.says("event=reschedule-failed", times=3)
    gateway.says("event=reschedule ", times=3)
    assert gateway.where().keys() == {f"free-{name}" for name in mounts}
