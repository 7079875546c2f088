"""The client and the commands that rest on it, against real engines."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import aclosing

import pytest

from roost.clients.blocking import run_with_client
from roost.clients.docker import DockerError, Endpoint, Unreachable, find_endpoint
from roost.clients.docker.swarm_lists import decode_swarm, fetch_swarm, list_tasks
from tests.clients.docker.servers import make_certificates, sshd, tcp_front
from tests.labs import wait_for

NODES = ("pi", "nuc")
SPARE_NODES = ("alone",)
CONFIG = {"Name": "note", "Data": "eA=="}
STACK = """
version: "3.8"
services:
  db:
    image: lab/busybox
    command: sh -c "sleep 9999 || echo SECRET1"
    environment: [PASSWORD=SECRET2, "constraint:node==~nuc"]
    labels: {tier: data, note: SECRET3}
    deploy:
      labels: {team: shop, traefik.http.middlewares.a.basicauth.users: SECRET4}
      resources: {reservations: {memory: 32M}}
      placement: {constraints: [node.labels.disk == ssd]}
  web:
    image: lab/busybox
    command: sleep 9999
    deploy:
      labels: {roost.rules: "[{separate: {labels: {tier: data}}}]"}
      placement: {constraints: [node.role == manager]}
  idle:
    image: lab/busybox
    healthcheck: {test: echo SECRET5}
    logging: {driver: json-file, options: {tag: SECRET6}}
    volumes: ["share:/share"]
    deploy: {replicas: 0}
volumes:
  share:
    driver_opts: {type: cifs, o: "password=SECRET7", device: "//me:SECRET8@nas/share"}
"""


async def hostnames(client):
    return sorted(node["Description"]["Hostname"] for node in await client.get("/nodes"))


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("tls") / "ours")


@pytest.fixture(scope="module")
def ssh(swarm_lab, tmp_path_factory):
    with sshd(tmp_path_factory.mktemp("ssh"), swarm_lab.environ()) as port_and_path:
        yield port_and_path


def test_writes_conflicts_and_events(swarm):
    async def work(client):
        async with aclosing(client.events({"type": ["config"]})) as events:
            first = asyncio.ensure_future(anext(events))
            path = f"/configs/{(await client.post('/configs/create', body=CONFIG))['ID']}"
            while not first.done():
                found = await client.get(path)
                version = {"version": found["Version"]["Index"]}
                await client.post(f"{path}/update", version, found["Spec"])
            assert first.result()["Actor"]["Attributes"]["name"] == "note"
        with pytest.raises(DockerError) as stale:
            await client.post(f"{path}/update", {"version": 1}, CONFIG)
        assert stale.value.is_stale
        await client.delete(path)
        with pytest.raises(DockerError) as missing:
            await client.get(path)
        assert (missing.value.status, missing.value.is_stale) == (404, False)
        assert await list_tasks(client, "gone") == []
        assert client.api_version == swarm.api("/version")["ApiVersion"]
        assert abs(client.now() - time.time()) < 1

    run_with_client(Endpoint(swarm.url()), work)


def test_cancelled_requests_leave_no_answer_for_others(swarm):
    async def work(client):
        for turns in range(20):
            doomed = [asyncio.create_task(client.get("/version")) for _ in range(5)]
            wanted = asyncio.gather(*(hostnames(client) for _ in range(10)))
            for _ in range(turns):
                await asyncio.sleep(0)
            for task in doomed:
                task.cancel()
            assert await wanted == [["nuc", "pi"]] * 10

    run_with_client(Endpoint(swarm.url()), work)


@pytest.mark.parametrize(("node", "words"), [("nuc", "is a worker"), ("alone", "is in no Swarm")])
def test_only_a_manager_will_do(swarm, node, words):
    result = swarm.roost("snapshot", "-H", swarm.url(node), check=False)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (3, "", 1)
    assert words in result.stderr


def test_plain_tcp(swarm):
    with tcp_front(swarm.socket_path(), None) as url:
        assert run_with_client(Endpoint(url), hostnames) == ["nuc", "pi"]


def test_tls_checks_both_sides(swarm, certificates, tmp_path):
    def reach(url, folder):
        environ = {"DOCKER_TLS_VERIFY": "1", "DOCKER_CERT_PATH": str(folder)}
        return run_with_client(find_endpoint(url, None, environ), hostnames)

    with tcp_front(swarm.socket_path(), certificates) as url:
        assert reach(url, certificates) == ["nuc", "pi"]
        unchecked = {"DOCKER_TLS": "1", "DOCKER_CERT_PATH": str(certificates)}
        by_name = url.replace("127.0.0.1", "localhost")
        assert run_with_client(find_endpoint(by_name, None, unchecked), hostnames) == ["nuc", "pi"]
        with pytest.raises(Unreachable, match="certificate is not trusted"):
            reach(url, make_certificates(tmp_path / "strangers"))
        with pytest.raises(Unreachable, match="mismatch"):
            reach(by_name, certificates)
        with pytest.raises(Unreachable, match=r"ca\.pem can't be used"):
            reach(url, tmp_path)
        (tmp_path / "ca.pem").write_bytes((certificates / "ca.pem").read_bytes())
        with pytest.raises(Unreachable):
            reach(url, tmp_path)


def test_docker_half_closes_through_our_tls(swarm, certificates):
    with tcp_front(swarm.socket_path(), certificates) as url:
        environ = {"DOCKER_TLS_VERIFY": "1", "DOCKER_CERT_PATH": str(certificates)}
        flags = find_endpoint(url, None, environ).cli_arguments()
        count = ("run", "--rm", "-i", "--network=none", "lab/busybox", "wc", "-c")
        assert swarm.docker(*flags, *count, input="x" * 3_000_000) == "3000000"


def test_contexts_rank_as_in_docker(swarm, certificates, tmp_path):
    base = swarm.environ() | {"DOCKER_CONFIG": str(tmp_path)}
    del base["DOCKER_HOST"]

    def docker(*args, environ=base):
        return subprocess.check_output(["docker", *args], env=environ, text=True).strip()

    async def name(client):
        return (await client.get("/info"))["Name"]

    with tcp_front(swarm.socket_path(), certificates) as url:
        files = ",".join(f"{each}={certificates}/{each}.pem" for each in ("ca", "cert", "key"))
        docker("context", "create", "secure", "--docker", f"host={url},{files}")
        docker("context", "create", "worker", "--docker", f"host={swarm.url('nuc')}")
        docker("context", "use", "secure")
        alone = {"DOCKER_HOST": swarm.url("alone")}
        for host, context, variables, expected in [
            (None, None, {}, "pi"),
            (None, None, {"DOCKER_CONTEXT": "worker"}, "nuc"),
            (None, None, {"DOCKER_CONTEXT": "worker", **alone}, "alone"),
            (None, "secure", alone, "pi"),
            (None, "default", alone, "alone"),
            (swarm.url("nuc"), None, alone, "nuc"),
        ]:
            environ = base | variables
            endpoint = find_endpoint(host, context, environ)
            assert run_with_client(endpoint, name) == expected
            typed = ["-H", host] if host else ["--context", context] if context else []
            for flags in (typed, endpoint.cli_arguments()):
                assert docker(*flags, "info", "-f", "{{.Name}}", environ=environ) == expected


def test_ssh(swarm, ssh, monkeypatch):
    port, path = ssh
    monkeypatch.setenv("PATH", path)
    assert run_with_client(Endpoint(f"ssh://root@127.0.0.1:{port}"), hostnames) == ["nuc", "pi"]
    with pytest.raises(DockerError, match="is a worker"):
        run_with_client(Endpoint(f"ssh://Manager{swarm.socket_path('nuc')}"), hostnames)
    with pytest.raises(Unreachable, match="Permission denied"):
        run_with_client(Endpoint("ssh://stranger@Manager"), hostnames)
    with pytest.raises(Unreachable, match="it's absent"):
        run_with_client(Endpoint(f"ssh://Manager{swarm.folder}/it's%20absent"), hostnames)


def test_ctrl_c_leaves_ssh_up_for_cleaning_up(swarm, ssh):
    program = """
import asyncio
from roost.clients.blocking import run_with_client
from roost.clients.docker import Endpoint

async def work(client):
    config = await client.post("/configs/create", body={"Name": "note", "Data": "eA=="})
    try:
        print(flush=True)
        await asyncio.Event().wait()
    finally:
        await client.delete("/configs/" + config["ID"])

run_with_client(Endpoint("ssh://Manager"), work)
"""
    environ = swarm.environ() | {"PATH": ssh[1]}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", program], env=environ, start_new_session=True, **pipes
    ) as process:
        assert process.stdout.readline() == b"\n"
        os.killpg(process.pid, signal.SIGINT)
        assert process.stderr.read().endswith(b"KeyboardInterrupt\n")
    assert not swarm.api("/configs")


def test_a_snapshot_plans_as_the_live_swarm_does_and_holds_no_secret(swarm, tmp_path):
    swarm.docker(
        "node", "update", "--label-add=disk=ssd", "--label-add=bmc.password=SECRET9", "nuc"
    )
    swarm.docker("stack", "deploy", "-c", "-", "shop", input=STACK)
    wait_for(lambda: swarm.running("shop_db") and swarm.running("shop_web"), "the stack")
    lists = decode_swarm(run_with_client(Endpoint(swarm.url()), fetch_swarm))
    assert [len(each) for each in lists] == [2, 3, 2]

    saved = tmp_path / "swarm.json"
    saved.write_text(swarm.roost("snapshot").stdout)
    assert "SECRET" not in saved.read_text()
    assert "sleep" not in saved.read_text()

    def without_place(fields):
        return {key: value for key, value in fields.items() if key not in ("file", "line")}

    def outcome(*args):
        result = swarm.roost(*args, "-o", "json", check=False)
        answer = json.loads(result.stdout, object_hook=without_place)
        return result.returncode, answer["workloads"]

    extra = tmp_path / "extra.yml"
    extra.write_text("services: {web: {image: w, deploy: {replicas: 2}, x-roost: [separate: db]}}")
    for args in (["plan", "-f", extra, "-p", "shop"], ["explain", "--alone"]):
        assert outcome(*args) == outcome(*args, "--cluster", saved)
    code, workloads = outcome("plan", "--cluster", saved, "--scale", "web=3")
    placed = {each["name"]: each["nodes"] for each in workloads}
    assert (code, placed) == (0, {"shop/db": {"nuc": 1}, "shop/idle": {}, "shop/web": {"pi": 3}})


def test_the_client_outlives_a_restart_of_the_manager(swarm):
    async def work(client):
        await client.get("/version")
        swarm.stop("pi")
        with pytest.raises(Unreachable, match="No such file"):
            await client.get("/version")
        swarm.start("pi")
        await client.get("/version")
        swarm.stop("pi")
        swarm.start("pi")
        return await client.post("/volumes/create", body={"Name": "after"})

    assert run_with_client(Endpoint(swarm.url()), work)["Name"] == "after"
