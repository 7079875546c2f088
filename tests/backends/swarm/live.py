"""What the live tests of the controller share."""

import json
import re
import secrets
import socket
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.client import HTTPException

from tests.labs import wait_for
from tests.labs.docker import IMAGE

IDLE = ("sh", "-c", "trap exit TERM; sleep 9999 & wait")
PREFERS_JETSON = ["node.hostname ==~ jetson-nano"]
_STEERING = ("roost.steering", "roost.held", "roost.deny.")
_WRITE = re.compile(rb"POST /v[0-9.]+/(services|nodes)/\w+/update")


def create(swarm, name, rules=None, *flags, replicas=1, command=IDLE, image=IMAGE):
    """With stock Docker. Returns at once."""
    labels = [] if rules is None else ["--label", f"roost.rules={json.dumps(rules)}"]
    counted = [] if "--mode" in flags else ["--replicas", replicas]
    swarm.docker(
        *("service", "create", "-d", "--no-resolve-image", "--restart-delay", "100ms"),
        *("--name", name, *labels, *counted, *flags, image, *command),
    )


def create_on(swarm, name, rules, counts, *flags, **options):
    """Puts tasks on the nodes named, by falling count, and leaves no trace of how."""
    create(swarm, name, rules, *flags, replicas=0, **options)
    own = spec_of(swarm, name)["TaskTemplate"]["Placement"].get("Constraints", [])
    so_far = Counter()
    for node, count in Counter(counts).most_common():
        so_far[node] = count
        closed = [f"node.hostname != {other}" for other in swarm.names if other not in so_far]
        _rewrite(swarm, name, [*own, *closed], so_far.total())
        settles(swarm, name, so_far)
    _rewrite(swarm, name, own, so_far.total())
    _rewrite(swarm, name, own, so_far.total())


def _rewrite(swarm, name, constraints, replicas):
    service = swarm.api(f"/services/{name}")
    spec = service["Spec"]
    spec["TaskTemplate"]["Placement"]["Constraints"] = constraints
    spec["Mode"]["Replicated"]["Replicas"] = replicas
    path = f"/services/{service['ID']}/update?version={service['Version']['Index']}"
    swarm.api(path, method="POST", body=spec)


def spec_of(swarm, name):
    return swarm.api(f"/services/{name}")["Spec"]


def tasks_of(swarm, name):
    service_id = swarm.api(f"/services/{name}")["ID"]
    return [task for task in swarm.api("/tasks") if task.get("ServiceID") == service_id]


def settles(swarm, name, counts):
    try:
        wait_for(lambda: swarm.running(name) == Counter(counts), timeout=60)
    except TimeoutError:
        raise AssertionError(f"{name} runs on {swarm.running(name)}, not {counts}") from None


def steering_in(swarm):
    """Whatever is steered, would be by a stock rollback, or is paused or denied by roost."""
    return [
        each["ID"]
        for each in (*swarm.api("/services"), *swarm.api("/nodes"))
        for spec in (each["Spec"], each.get("PreviousSpec", {}))
        if any(label.startswith(_STEERING) for label in spec.get("Labels") or ())
    ]


def denied(swarm, name):
    nodes = (n for n in swarm.api("/nodes") if f"roost.deny.{name}" in n["Spec"]["Labels"])
    return {node["Description"]["Hostname"] for node in nodes}


def wait_until_released(swarm):
    wait_for(lambda: not steering_in(swarm), "all steering to be undone")


def wait_for_state(swarm, node, state):
    wait_for(lambda: swarm.api(f"/nodes/{node}")["Status"]["State"] == state, f"{node}: {state}")


def versions(swarm):
    """Any write to a service or a node changes this."""
    return {e["ID"]: e["Version"]["Index"] for e in (*swarm.api("/services"), *swarm.api("/nodes"))}


class Controller:
    """A real `roost controller`, and what its metrics say."""

    def __init__(self, swarm, *flags, settle=0):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        address = f"127.0.0.1:{self.port}"
        self.process = swarm.spawn_roost(
            "controller", "--settle", settle, "--metrics", address, *flags
        )

    def page(self, path):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)) as connection:
            connection.sendall(f"GET {path} HTTP/1.0\r\nHost: test\r\n\r\n".encode())
            return b"".join(iter(lambda: connection.recv(65536), b"")).decode()
        return ""

    def metric(self, name):
        assert self.process.poll() is None, self.process.output()
        found = re.search(rf"^roost_controller_{name} (\S+)", self.page("/metrics"), re.MULTILINE)
        return float(found[1]) if found else 0

    def looks_again(self, times=4):
        """More passes than it takes to decide on a move and begin it."""
        enough = self.metric("passes_total") + times
        wait_for(lambda: self.metric("passes_total") >= enough, "the controller's passes")

    def lines(self, event):
        said = self.process.output().splitlines()
        return [line for line in said if re.search(rf"(^| )(event=)?{event}( |$)", line)]

    def says(self, event, times=1):
        with suppress(TimeoutError):
            wait_for(
                lambda: len(self.lines(event)) >= times or self.process.poll() is not None,
                timeout=60,
            )
        assert len(self.lines(event)) >= times, f"no `{event}` in:\n{self.process.output()}"
        return self.lines(event)[-1]


@contextmanager
def sampled(take):
    """Calls `take` again and again in the background, and gives the list of what it returned."""
    samples, done = [], threading.Event()

    def sample():
        while not done.wait(0.05):
            # The node's plug was pulled just then.
            with suppress(OSError, RuntimeError, HTTPException):
                samples.append(take())

    with ThreadPoolExecutor(1) as thread:
        sampling = thread.submit(sample)
        try:
            yield samples
        finally:
            done.set()
    sampling.result()  # A sampler that died early has seen only the calm before the fault.
    assert samples


class Tripwire:
    """A relay to the manager that calls `move` as soon as the nth write is accepted."""

    def __init__(self, swarm, nth, move, edit=lambda request: request):
        self._edit = edit
        self._manager, self._left, self._move = str(swarm.socket_path()), nth, move
        path = swarm.folder / f"wire-{secrets.token_hex(6)}.sock"
        self.url = f"unix://{path}"
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(path))
        self._listener.listen()
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                manager, armed = socket.socket(socket.AF_UNIX), threading.Event()
                manager.connect(self._manager)
                for ends in ((client, manager, armed, True), (manager, client, armed, False)):
                    threading.Thread(target=self._relay, args=ends, daemon=True).start()

    def _relay(self, source, sink, armed, is_request):
        with suppress(OSError), source:
            while data := source.recv(65536):
                if is_request and _WRITE.match(data):
                    armed.set()
                elif not is_request and armed.is_set():
                    armed.clear()
                    if data.startswith(b"HTTP/1.1 200"):  # A refused write changes nothing.
                        self._left -= 1
                        if self._left == 0:
                            self._move()
                sink.sendall(self._edit(data) if is_request else data)
            sink.shutdown(socket.SHUT_RDWR)
