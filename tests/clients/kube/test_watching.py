"""Lists and watches against a real API server, as it ends, forgets, throttles and restarts."""

import asyncio
import json
import threading
from contextlib import ExitStack, closing, contextmanager, suppress

import pytest

from roost.clients.blocking import run_with_kube
from roost.clients.http.errors import Unreachable
from roost.clients.kube import (
    KubeClient,
    KubeError,
    find_access,
    follow,
    list_all,
    paging,
    watching,
)
from tests.clients.kube.relay import answer, serving
from tests.labs.waiting import wait_for


def node(name: str) -> dict:
    return {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}}


def name_of(raw) -> str:
    return json.loads(bytes(raw))["metadata"]["name"]


class Mirror:
    def __init__(self) -> None:
        self.names: set[str] = set()
        self.lists = self.interruptions = 0

    def replace(self, items) -> None:
        self.names, self.lists = set(items), self.lists + 1

    def put(self, item) -> None:
        self.names = self.names | {item}

    def delete(self, item) -> None:
        self.names = self.names - {item}

    def interrupted(self) -> None:
        self.interruptions += 1


class Observed(KubeClient):
    """Notes refusals and watches. A watch doesn't start while `gate` is closed."""

    def __init__(self, access) -> None:
        super().__init__(access)
        self.refusals: list[int] = []
        self.watches = 0
        self.gate = threading.Event()
        self.gate.set()

    async def lines(self, *arguments):
        self.watches += 1
        await asyncio.to_thread(self.gate.wait)
        async for lines in super().lines(*arguments):
            self.refusals += [410 for line in lines if b'"code":410' in line]
            yield lines


@contextmanager
def following(client: Observed):
    mirror, loop = Mirror(), asyncio.new_event_loop()

    async def work():
        async with client:
            with suppress(asyncio.CancelledError):
                await follow(client, "Node", name_of, mirror)

    task = loop.create_task(work())
    thread = threading.Thread(target=loop.run_until_complete, args=(task,))
    thread.start()
    try:
        wait_for(lambda: client.watches)
        yield mirror
    finally:
        client.gate.set()
        loop.call_soon_threadsafe(task.cancel)
        thread.join()
        loop.close()
        task.result()


@pytest.fixture
def access(kube_lab):
    kube_lab.api.delete_all("Node")
    kube_lab.api.create_all(node(name) for name in "abcde")
    return find_access(str(kube_lab.kubeconfig), None, {})


def test_pages_show_one_moment(access, kube_lab, monkeypatch):
    monkeypatch.setattr(paging, "PAGE_SIZE", 2)

    def meddle(raw):
        if name_of(raw) == "a":
            kube_lab.api.delete(node("e"))
        steps.append(name_of(raw))
        return name_of(raw)

    async def noted(*arguments):
        steps.append("|")
        return await get(*arguments)

    steps, get = [], KubeClient.get
    monkeypatch.setattr(KubeClient, "get", noted)
    assert run_with_kube(access, lambda c: list_all(c, "Node", meddle)).items == list("abcde")
    assert "".join(steps) == "|ab|cd|e"


def test_a_watch_that_ends_is_resumed_with_no_new_list(access, kube_lab, monkeypatch):
    monkeypatch.setattr(watching.random, "randint", lambda *_: 1)
    with following(client := Observed(access)) as mirror:
        kube_lab.api.create(node("f"))
        wait_for(lambda: "f" in mirror.names)
        client.gate.clear()
        watches = client.watches
        wait_for(lambda: client.watches > watches)
        kube_lab.api.delete(node("a"))
        client.gate.set()
        wait_for(lambda: mirror.names == set("bcdef"))
    assert (mirror.lists, mirror.interruptions) == (1, 0)


def test_a_watch_outlives_the_api_server(access, kube_lab):
    with following(Observed(access)) as mirror:
        # With no cache the server answers from etcd, so compaction takes effect at once.
        kube_lab.restart_api_server("--watch-cache=false")
        kube_lab.api.delete(node("a"))
        wait_for(lambda: mirror.names == set("bcde"))
        kube_lab.api.create(node("f"))
        wait_for(lambda: "f" in mirror.names)
    assert mirror.interruptions


@pytest.fixture(scope="module")
def uncached_lab(kube_lab):
    command = f"/proc/{(kube_lab.folder / 'kube-apiserver.pid').read_text().strip()}/cmdline"
    with open(command) as flags:
        if "--watch-cache=false" not in flags.read():
            kube_lab.restart_api_server("--watch-cache=false")
    return kube_lab


def test_a_compacted_watch_lists_again_and_drops_what_vanished(uncached_lab, access):
    client = Observed(access)
    client.gate.clear()
    with following(client) as mirror:
        uncached_lab.api.delete(node("a"))
        uncached_lab.api.create(node("f"))
        uncached_lab.compact()
        client.gate.set()
        wait_for(lambda: mirror.names == set("bcdef"))
    assert (client.refusals, mirror.lists, mirror.interruptions) == ([410], 2, 1)


def test_a_list_starts_again_when_its_token_expires(uncached_lab, access, monkeypatch):
    monkeypatch.setattr(paging, "PAGE_SIZE", 2)
    seen = []

    def meddle(raw):
        seen.append(name_of(raw))
        if seen == ["a"]:
            uncached_lab.api.delete(node("a"))
            uncached_lab.compact()
        return seen[-1]

    assert run_with_kube(access, lambda c: list_all(c, "Node", meddle)).items == list("bcde")
    assert seen == list("abbcde")


def test_a_list_whose_pages_are_too_slow_is_asked_for_whole(uncached_lab, access, monkeypatch):
    monkeypatch.setattr(paging, "PAGE_SIZE", 2)
    seen = []

    def meddle(raw):
        seen.append(name_of(raw))
        if seen[-1] == "a":
            uncached_lab.api.create(node(f"z{len(seen)}"))
            uncached_lab.compact()
        return seen[-1]

    listed = run_with_kube(access, lambda client: list_all(client, "Node", meddle))
    assert listed.items == [*"abcde", "z1", "z3"]


def test_a_warning_is_logged_once(access, capsys):
    async def ask(client):
        for _ in range(2):
            odd = node("odd") | {"spec": {"typo": 1}}
            await client.send("POST", "/api/v1/nodes?dryRun=All", odd)

    run_with_kube(access, ask)
    (line,) = capsys.readouterr().err.splitlines()
    assert line.endswith(r'event=kubernetes-warning text="unknown field \"spec.typo\""')


def test_a_throttled_request_is_waited_out(access, kube_lab, tmp_path):
    """Priority and fairness leaves this user one seat and no queue."""
    group = {"apiVersion": "flowcontrol.apiserver.k8s.io/v1", "metadata": {"name": "narrow"}}
    limited = {"nominalConcurrencyShares": 1, "borrowingLimitPercent": 0}
    limited["limitResponse"] = {"type": "Reject"}
    level = {"type": "Limited", "limited": limited}
    kube_lab.api.create(group | {"kind": "PriorityLevelConfiguration", "spec": level})
    everything = {"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "clusterScope": True}
    rule = {"subjects": [{"kind": "User", "user": {"name": "eve"}}], "resourceRules": [everything]}
    schema = {"priorityLevelConfiguration": {"name": "narrow"}, "rules": [rule]}
    kube_lab.api.create(group | {"kind": "FlowSchema", "spec": schema})
    user = {"token": kube_lab.token, "as": "eve"}
    eve = find_access(str(kube_lab.write_kubeconfig(tmp_path / "eve", user)), None, {})
    path, tries = "/apis/authentication.k8s.io/v1/selfsubjectreviews", []
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}

    def ask(**options):
        return run_with_kube(eve, lambda client: client.send("POST", path, review, **options))

    def is_throttled():
        """A request whose body never comes keeps a seat, if the server knows the level by then."""
        headers = {"Authorization": f"Bearer {kube_lab.token}", "Impersonate-User": "eve"}
        connection = seats.enter_context(closing(kube_lab.api.connect()))
        connection.request("POST", path, headers=headers | {"Content-Length": "9"})
        try:
            return not ask(patient=False)
        except KubeError as error:
            return error.status == 429

    def free_the_seats_for_the_second_try():
        if tries:
            seats.close()
        tries.append(None)

    with ExitStack() as seats:
        wait_for(is_throttled, timeout=30)
        assert b'"eve"' in ask(guard=free_the_seats_for_the_second_try)
    assert len(tries) > 1


def stand_in(tmp_path, address):
    (path := tmp_path / "config").write_text(
        "current-context: a\ncontexts: [{name: a, context: {cluster: a}}]\n"
        f"clusters: [{{name: a, cluster: {{server: 'http://{address}/prefix/'}}}}]"
    )
    return find_access(str(path), None, {})


def test_throttling_without_end_is_a_refusal(tmp_path):
    heads = []

    def throttle(head, peer):
        heads.append(head)
        answer(peer, 429, "slow down", "Retry-After: 0\r\n")

    with serving(throttle) as address, pytest.raises(KubeError, match="slow down"):
        run_with_kube(stand_in(tmp_path, address), lambda client: client.get("/version"))
    assert len(heads) == 10
    assert heads[0].startswith("GET /prefix/version ")


@pytest.mark.parametrize(
    ("method", "headers", "tries"),
    [("GET", "Retry-After: 0\r\n", 10), ("GET", "", 1), ("POST", "Retry-After: 0\r\n", 1)],
)
def test_a_busy_server_is_asked_again_only_to_read(tmp_path, method, headers, tries):
    heads = []

    def refuse(head, peer):
        heads.append(head)
        answer(peer, 503, "not ready", headers)

    with serving(refuse) as address, pytest.raises(KubeError, match="not ready"):
        run_with_kube(stand_in(tmp_path, address), lambda client: client.send(method, "/a"))
    assert len(heads) == tries


@pytest.mark.parametrize(("method", "tries"), [("GET", 2), ("POST", 1)])
def test_a_dropped_read_is_repeated_but_a_write_never_is(tmp_path, method, tries):
    heads = []
    with serving(lambda head, _: heads.append(head)) as address, pytest.raises(Unreachable) as no:
        run_with_kube(stand_in(tmp_path, address), lambda client: client.send(method, "/a"))
    assert len(heads) == tries
    assert ("may or may not have been made" in str(no.value)) == (method == "POST")


@pytest.mark.parametrize("body", ["<html>", "{}", '{"metadata": {}, "items": 3}'])
def test_what_is_not_kubernetes_is_told(tmp_path, body):
    with serving(lambda _, peer: answer(peer, 200, body)) as address:
        access = stand_in(tmp_path, address)
        with pytest.raises(Unreachable, match="sent for Node can't be read"):
            run_with_kube(access, lambda client: follow(client, "Node", name_of, Mirror()))
