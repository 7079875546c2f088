"""Real Docker engines on this machine, by way of lab/docker-lab."""

import http.client
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self, TypeVar

from tests.labs import registry
from tests.labs.programs import LabUnavailable, require_commands, require_linux, run
from tests.labs.waiting import wait_for

SCRIPT = Path(__file__).parents[2] / "lab" / "docker-lab"
ROOST = (sys.executable, "-m", "roost")
IMAGE = "lab/busybox"
_HUB = "192.168.77.254"
_SERVICE_NAME = "com.docker.swarm.service.name"
_SERVICE_ID = "com.docker.swarm.service.id"
_NO_LEADER = re.compile(
    "does not have a leader|DeadlineExceeded|deadline exceeded|code = (Unavailable|Canceled)"
    "|lost leader|no longer the leader|not a swarm manager"
)
_READING = {"ls", "ps", "inspect", "services"}
_LONGEST_ELECTION = 60

T = TypeVar("T")


class Spawned(subprocess.Popen):
    """A process in the background, with all that it prints in the file `log`."""

    def __init__(self, command: Sequence[str], log: Path, **options: Any) -> None:
        self.log = log
        with log.open("wb") as file:
            super().__init__(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, **options)

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def end(self) -> None:
        """As `kill -9` does."""
        self.kill()
        self.wait()


class DockerLab:
    """Engines for the length of a `with` block. The first `managers` manage the Swarm, if any.

    Tests and roost talk to the very first, `manager`. With several managers, reads through `api`
    and `docker` wait out an election; writes are sent once, since one that failed may have landed.
    `spare` engines run too, but outside the Swarm until they `join`. All have the image `IMAGE`.
    Those named in `containerd` run lab/newer-engine, with the containerd image store.
    """

    def __init__(
        self,
        names: Sequence[str],
        swarm: bool = True,
        spare: Sequence[str] = (),
        managers: int = 1,
        containerd: Sequence[str] = (),
    ) -> None:
        if not 1 <= managers <= len(names):
            raise ValueError(f"{len(names)} nodes can't have {managers} managers")
        self.names, self.spare, self.is_swarm = tuple(names), tuple(spare), swarm
        self.manager, self.managers = self.names[0], self.names[:managers]
        self.containerd = tuple(containerd)
        self._members: set[str] = set()
        self._stopped: set[str] = set()
        self._down_since: dict[str, float] = {}
        self._spawned: list[Spawned] = []
        self._has_had_registry = False

    def __enter__(self) -> Self:
        require_linux()
        require_commands("bash", "apt-get", "dpkg", "unshare", "nsenter", "setsid", "flock")
        if os.geteuid() != 0:
            raise LabUnavailable("the Docker lab needs root")
        if subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode:
            raise LabUnavailable("this machine doesn't allow new namespaces")
        # pytest's own folders are too long for the path of a socket.
        self.folder = Path(tempfile.mkdtemp(prefix="lab-"))
        self._engines = self.folder / "n"
        try:
            stores = f"ROOST_LAB_CONTAINERD={' '.join(self.containerd)}"
            run("env", stores, SCRIPT, "up", self._engines, *self.names, *self.spare)
            if self.is_swarm:
                self._form_swarm()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._end_spawned()
        run(SCRIPT, "down", self._engines)
        shutil.rmtree(self.folder)

    def socket_path(self, name: str | None = None) -> Path:
        return self._engines / (name or self.manager) / "docker.sock"

    def url(self, name: str | None = None) -> str:
        return f"unix://{self.socket_path(name)}"

    def environ(self, node: str | None = None) -> dict[str, str]:
        """An environment in which `docker` and `roost` find this lab and nothing else."""
        kept = {key: value for key, value in os.environ.items() if not key.startswith("DOCKER_")}
        return kept | {
            "DOCKER_HOST": self.url(node),
            "DOCKER_CONFIG": str(self.folder / "config"),
            "KUBECONFIG": str(self.folder / "no-kubeconfig"),
            "PATH": f"{os.environ['PATH']}:{_unpacked_programs()}",
        }

    def docker(
        self, *args: object, node: str | None = None, check: bool = True, input: str | None = None
    ) -> str:
        """What the real `docker` command prints, with no white space around it."""

        def call() -> str:
            return _run(["docker", *args], self.environ(node), check, input).stdout.strip()

        return self._despite_election(call) if _READING & set(map(str, args[:2])) else call()

    def roost(
        self,
        *args: object,
        check: bool = True,
        input: str | None = None,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> subprocess.CompletedProcess[str]:
        return _run([*ROOST, *args], {**self.environ(), **(env or {})}, check, input, cwd)

    def spawn_roost(
        self,
        *args: object,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        program: Sequence[str] = ROOST,
    ) -> Spawned:
        log = self.folder / f"roost-{len(self._spawned)}.log"
        environ = {**self.environ(), **(env or {})}
        self._spawned.append(Spawned([*program, *map(str, args)], log, env=environ, cwd=cwd))
        return self._spawned[-1]

    def print_logs(self) -> None:
        """Of the spawned processes, for pytest to show when a test fails."""
        for process in self._spawned:
            print(process.log.name, process.output(), sep="\n")

    def api(
        self, path: str, *, node: str | None = None, method: str = "GET", body: object = None
    ) -> Any:
        """A plain request that shares no code with roost's own client."""

        def call() -> Any:
            status, answer = request_at(self.socket_path(node or self._asked()), method, path, body)
            if status >= 300:
                raise RuntimeError(f"{method} {path} gave {status}: {answer.decode()}")
            return json.loads(answer) if answer.strip() else None

        return self._despite_election(call) if method == "GET" else call()

    def leader(self) -> str:
        """Its name. During an election, the winner's."""
        return self.wait_for_leader()

    def wait_for_leader(self) -> str:
        """Until every running manager names the same leader, and that one runs."""

        def agreed() -> str | None:
            running = [name for name in self.managers if name not in self._stopped]
            named = {self._leader_according_to(name) for name in running}
            return named.pop() if len(named) == 1 and not named & self._stopped else None

        return wait_for(agreed, "a leader")

    def lead_elsewhere(self) -> str:
        """Leaves `manager` a follower, and names the leader. Call it before roost starts."""
        if len(self.managers) < 2:
            raise ValueError("no other manager could lead")
        while (leader := self.leader()) == self.manager:
            # A demoted leader hands over at once, where a stopped one would lose its tasks.
            self._give_role(self.manager, "worker")
            self._give_role(self.manager, "manager")
        wait_for(lambda: "unknown" not in self._states().values(), "the nodes to find the leader")
        return leader

    def running_nodes(self) -> list[str]:
        return [name for name in (*self.names, *self.spare) if name not in self._stopped]

    def stop(self, name: str) -> None:
        """Pulls the plug. A lone manager notices in about 3 s, and several in about 15."""
        self._stopped.add(name)
        run(SCRIPT, "stop", self._engines, name)

    def pid_of(self, name: str) -> int:
        """Of that node's dockerd."""
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(self.socket_path(name)))
            return connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED)

    @contextmanager
    def frozen(self, name: str) -> Iterator[None]:
        """The engine takes connections and answers none. Its containers run on."""
        pid = self.pid_of(name)
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(pid, signal.SIGCONT)

    def start(self, name: str) -> None:
        run(SCRIPT, "start", self._engines, name)
        self._stopped.discard(name)

    def restart_those_left_down(self) -> None:
        """Poll it. Now and then Swarm leaves a quickly restarted node `down`, though it runs."""
        now, states = time.monotonic(), self._states()
        down = (name for name in states if states[name] == "down" and name not in self._stopped)
        self._down_since = {name: self._down_since.get(name, now) for name in down}
        for name in [name for name, since in self._down_since.items() if now > since + 45]:
            del self._down_since[name]
            self.stop(name)
            self.start(name)

    def join(self, name: str) -> None:
        """Returns once the node is ready."""
        token = self.api("/swarm")["JoinTokens"]["Worker"]
        address = f"192.168.77.{self.names.index(self._asked()) + 1}:2377"
        self.docker("swarm", "join", "--token", token, address, node=name)
        self._members.add(name)
        wait_for(lambda: self._states().get(name) == "ready", f"{name} to be ready")

    def leave(self, name: str) -> None:
        """Takes the node out of the Swarm and off its list."""
        if name in self.managers[1:]:
            self._give_role(name, "worker")
        self.docker("swarm", "leave", "--force", node=name)
        self._members.discard(name)
        if name in self._states():
            self.docker("node", "rm", "--force", name)

    @contextmanager
    def registry(self, password: str, port: int = registry.PORT) -> Iterator[str]:
        """Gives its address. With a `login`, any node can pull busybox as `ADDRESS/ANY/NAME`."""
        address, rootfs = f"{_HUB}:{port}", _cache() / "busybox.tar"
        command = (SCRIPT, "hub", self._engines, sys.executable, "-I", registry.__file__)
        log = self.folder / f"registry-{port}.log"
        process = Spawned([*map(str, command), str(rootfs), password, address], log)
        self._has_had_registry = True

        def is_ready() -> bool:
            if process.poll() is not None:
                raise RuntimeError(f"the registry did not start:\n{process.output()}")
            return process.output().startswith("ready")

        try:
            wait_for(is_ready, "the registry")
            yield address
        finally:
            process.end()

    def login(self, address: str, password: str) -> None:
        """For `docker` and `roost` in this lab. The password isn't tried, so it may be wrong."""
        with self._logins() as logins:
            logins[address] = {"auth": registry.auth_for(password)}

    def logout(self, address: str) -> None:
        with self._logins() as logins:
            logins.pop(address, None)

    def running(self, service: str) -> Counter[str]:
        """By node name, the tasks that both run and are meant to. `service` is Docker's name."""
        tasks = self._running_tasks(service)
        names = {node["ID"]: _hostname(node) for node in self.api("/nodes")}
        return Counter(names.get(task["NodeID"], task["NodeID"]) for task in tasks)

    def task_ids(self, service: str) -> set[str]:
        """The tasks that `running` counts."""
        return {task["ID"] for task in self._running_tasks(service)}

    def healthy(self, service: str) -> Counter[str]:
        """By node name, the containers that run and pass their health check, if they have one.

        The engines say so, not the managers: after an election a `running` task may be neither.
        """

        def count() -> Counter[str]:
            return Counter(
                node
                for node in self.running_nodes()
                for each in self.api("/containers/json", node=node)
                if service in map((each["Labels"] or {}).get, (_SERVICE_NAME, _SERVICE_ID))
                and each["State"] == "running"
                and not each["Status"].endswith(("(health: starting)", "(unhealthy)"))
            )

        # The engines are asked in turn, so one round could miss both ends of a handover.
        counted = count()
        while (again := count()) != counted:
            counted = again
        return counted

    def containers(self, node: str) -> list[str]:
        """The service of each container that really runs there, sorted. None on a stopped node."""
        if node in self._stopped:
            return []
        labels = (each["Labels"] or {} for each in self.api("/containers/json", node=node))
        return sorted(each[_SERVICE_NAME] for each in labels if _SERVICE_NAME in each)

    def remove_volumes(self) -> None:
        for node in self.names:
            for each in self.api("/volumes", node=node)["Volumes"] or ():
                self.api(f"/volumes/{each['Name']}", node=node, method="DELETE")

    def reset(self) -> None:
        """Back to how it came up, but for images that tests made, and volumes with no Swarm."""
        self._end_spawned()
        self._down_since.clear()
        for name in sorted(self._stopped):
            self.start(name)
        if self.is_swarm:
            wait_for(self._takes_writes, "the managers", timeout=240)
            self._seat_managers()
            for kind in ("services", "configs", "secrets"):
                for each in self.api(f"/{kind}") or ():
                    self._succeeds(f"/{kind}/{each['ID']}", method="DELETE")
            for name in self._members - set(self.names):
                self.leave(name)
            for name in set(self.names) - self._members:
                self.join(name)
                self._seat_managers()
        wait_for(self._sweep, "the lab to be clean")
        if self._has_had_registry:
            self._forget_registries()

    @contextmanager
    def _logins(self) -> Iterator[dict[str, Any]]:
        path = self.folder / "config" / "config.json"
        config = json.loads(path.read_text()) if path.exists() else {}
        yield config.setdefault("auths", {})
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(config))

    def _forget_registries(self) -> None:
        """A node that kept an image would run it with no login."""
        with self._logins() as logins:
            logins.clear()
        for node in self.running_nodes():
            if images := self.docker("images", "-q", "-f", "label=lab.registry", node=node):
                self.docker("rmi", "--force", *set(images.split()), node=node)
        self._has_had_registry = False

    def _form_swarm(self) -> None:
        # A new leader gives nodes six heartbeats to find it. At 1s it takes live ones for dead.
        heartbeat = os.environ.get("ROOST_LAB_HEARTBEAT", "5s" if self.managers[1:] else "1s")
        self.docker(
            "swarm", "init", "--advertise-addr=192.168.77.1", f"--dispatcher-heartbeat={heartbeat}"
        )
        self._members.add(self.manager)
        for name in self.names[1:]:
            self.join(name)
        self._seat_managers()

    def _takes_writes(self) -> bool:
        """Reads prove no quorum: a leader that has lost it answers them for a while."""
        if not self.managers[1:]:
            return self._succeeds("/nodes")
        with suppress(RuntimeError):
            node = self.api(f"/nodes/{self.manager}")
            return self._update_node(node, node["Spec"])
        return False

    def _update_node(self, node: dict[str, Any], spec: object, through: str | None = None) -> bool:
        path = f"/nodes/{node['ID']}/update?version={node['Version']['Index']}"
        return self._succeeds(path, node=through, method="POST", body=spec)

    def _seat_managers(self) -> None:
        """One at a time, since each new member changes the quorum."""
        if len(self.managers) > 1:
            for name in self.managers:
                if name in self._members:
                    self._give_role(name, "manager")

    def _give_role(self, name: str, role: str) -> None:
        """Returns once both the Swarm and the node itself have taken it in."""
        manages = role == "manager"
        through = next((n for n in self.managers if n != name and self._manages(n)), name)

        def has_it() -> bool:
            node = self.api(f"/nodes/{name}", node=through)
            if node["Spec"]["Role"] != role:
                self._update_node(node, node["Spec"] | {"Role": role}, through)
                return False
            reach = node.get("ManagerStatus", {}).get("Reachability")
            return (
                reach == ("reachable" if manages else None)
                and node["Status"]["State"] == "ready"
                and self._manages(name) == manages
                and (not manages or self._leader_according_to(name) is not None)
            )

        wait_for(has_it, f"{name} to be a {role}")

    def _manages(self, name: str) -> bool:
        return (
            name not in self._stopped and self.api("/info", node=name)["Swarm"]["ControlAvailable"]
        )

    def _asked(self) -> str:
        """`manager`, or while that is stopped the next that runs."""
        return next((name for name in self.managers if name not in self._stopped), self.manager)

    def _leader_according_to(self, name: str) -> str | None:
        with suppress(OSError):
            status, answer = request_at(self.socket_path(name), "GET", "/nodes")
            for node in json.loads(answer) if status == 200 else ():
                if node.get("ManagerStatus", {}).get("Leader"):
                    return _hostname(node)
        return None

    def _despite_election(self, read: Callable[[], T]) -> T:
        deadline = time.monotonic() + _LONGEST_ELECTION

        def attempt() -> tuple[T] | None:
            try:
                return (read(),)
            except RuntimeError as error:
                voters = len(set(self.managers) - self._stopped)
                can_elect = voters > max(1, len(self.managers) / 2) and time.monotonic() < deadline
                if can_elect and _NO_LEADER.search(str(error)):
                    return None
                raise

        return wait_for(attempt, "a leader")[0]

    def _sweep(self) -> bool:
        """Removes what it can, and says whether there was nothing left to do."""
        chores: list[dict[str, Any]] = [
            # Forced, since a container that ignores SIGTERM would take ten seconds.
            {"path": f"/containers/{each['Id']}?force=1", "node": node, "method": "DELETE"}
            for node in (*self.names, *self.spare)
            for each in self.api("/containers/json?all=1", node=node)
        ]
        if self.is_swarm:
            chores += [
                {"path": f"/volumes/{each['Name']}", "node": node, "method": "DELETE"}
                for node in (*self.names, *self.spare)
                for each in self.api("/volumes", node=node)["Volumes"] or ()
            ]
            chores += [
                {"path": f"/networks/{each['Id']}", "method": "DELETE"}
                for each in self.api("/networks")
                if each["Scope"] == "swarm" and not each["Ingress"]
            ]
            for node in self.api("/nodes"):
                role = "manager" if _hostname(node) in self.managers else "worker"
                clean = {"Labels": {}, "Role": role, "Availability": "active"}
                if node["Spec"] != clean:
                    path = f"/nodes/{node['ID']}/update?version={node['Version']['Index']}"
                    chores.append({"path": path, "method": "POST", "body": clean})
        for chore in chores:
            self._succeeds(**chore)
        if chores or not self.is_swarm:
            return not chores
        # Swarm never forgets the finished tasks of a job that was removed.
        tasks = [task for task in self.api("/tasks") if "JobIteration" not in task]
        self.restart_those_left_down()
        return not tasks and set(self._states().values()) == {"ready"}

    def _succeeds(self, path: str, **request: Any) -> bool:
        try:
            self.api(path, **request)
        except RuntimeError:
            return False
        return True

    def _states(self) -> dict[str, str]:
        return {_hostname(node): node["Status"]["State"] for node in self.api("/nodes")}

    def _running_tasks(self, service: str) -> list[dict[str, Any]]:
        ids = {s["ID"] for s in self.api("/services") if service in (s["ID"], s["Spec"]["Name"])}
        return [
            task
            for task in self.api("/tasks")
            if task.get("ServiceID") in ids
            and task["DesiredState"] == task["Status"]["State"] == "running"
        ]

    def _end_spawned(self) -> None:
        while self._spawned:
            self._spawned.pop().end()


def request_at(socket_path: Path, method: str, path: str, body: object = None) -> tuple[int, bytes]:
    connection = http.client.HTTPConnection("docker")
    connection.sock = socket.socket(socket.AF_UNIX)
    try:
        connection.sock.connect(str(socket_path))
        connection.sock.settimeout(120)
        payload = None if body is None else json.dumps(body)
        connection.request(method, path, payload, {"Content-Type": "application/json"})
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


def _hostname(node: dict[str, Any]) -> str:
    return node.get("Description", {}).get("Hostname", "")


def _unpacked_programs() -> Path:
    """Where lab/docker-lab keeps a `docker` command, for a machine that has none."""
    return _cache() / "root/usr/bin"


def _cache() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("ROOST_LAB_CACHE") or caches / "roost-lab")


def _run(
    command: Sequence[object],
    environ: Mapping[str, str],
    check: bool,
    input: str | None,
    cwd: Path | None = None,
) -> subprocess.CompletedProcess[str]:
    words = list(map(str, command))
    done = subprocess.run(
        words, env=environ, input=input or "", cwd=cwd, capture_output=True, text=True, timeout=300
    )
    if check and done.returncode:
        line = " ".join(words)
        raise RuntimeError(f"`{line}` exited {done.returncode}:\n{done.stdout}{done.stderr}")
    return done
