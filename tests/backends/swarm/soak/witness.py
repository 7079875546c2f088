"""Follows each engine's own events, so that no container is missed however short its life."""

import http.client
import json
import secrets
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode

from roost.formats.docker_json.overlays import FENCE_LABEL
from tests.backends.swarm.live import spec_of
from tests.backends.swarm.soak.history import NEVER, Life, Span
from tests.backends.swarm.soak.stack import REVISION, VOLUMES
from tests.labs import wait_for

_EVENTS = {"type": ["container", "node"]}


class Witness:
    def __init__(self, swarm, history):
        self._swarm, self._history = swarm, history
        self._lives, self._streams, self._tokens = {}, {}, {}

    def __enter__(self):
        for node in self._swarm.names:
            self._follow(node, time.time())
        return self

    def __exit__(self, *_):
        for node in list(self._streams):
            connection, thread = self._streams.pop(node)
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            thread.join()

    def unplug(self, node):
        outage = Span()
        self._history.unplugged[node].append(outage)
        self._swarm.stop(node)
        self._streams.pop(node)[1].join()
        for life in self._history.lives:
            if life.node == node and life.end == NEVER:
                life.end = max(life.start, outage.start)

    def plug_in(self, node):
        outage = self._history.unplugged[node][-1]
        outage.close()
        self._swarm.start(node)
        self._follow(node, outage.end)

    def write_tokens(self, replicas):
        """Through the containers that run now. A volume with no token is not the service's data."""
        wanted = sum(replicas[name] for name in VOLUMES)
        wait_for(lambda: len(self._history.alive(*VOLUMES)) == wanted, "the volumes' containers")
        tokens = {}
        for life in self._history.alive(*VOLUMES):
            token = tokens[life.service, life.node] = secrets.token_hex(8)
            script = f"printf {token} >/data/token"
            self._swarm.docker("exec", life.id, "sh", "-c", script, node=life.node)
        self._tokens = tokens
        assert all(map(self._has_data, self._history.alive(*VOLUMES)))

    def has_missed_nothing(self):
        """Whether the events add up to what the engines list."""
        listed = {
            each["Id"]
            for node in self._swarm.running_nodes()
            for each in self._swarm.api("/containers/json", node=node)
        }
        are_followed = all(thread.is_alive() for _, thread in self._streams.values())
        return are_followed and listed == {e.id for e in self._history.lives if e.end == NEVER}

    def _follow(self, node, since):
        connection = http.client.HTTPConnection("docker")
        stream = connection.sock = socket.socket(socket.AF_UNIX)
        stream.connect(str(self._swarm.socket_path(node)))
        query = urlencode({"since": f"{since:.9f}", "filters": json.dumps(_EVENTS)})
        connection.request("GET", f"/events?{query}")
        response = connection.getresponse()
        assert response.status == 200, response.read()

        def read():
            with stream, response, suppress(OSError, http.client.HTTPException):
                for line in response:
                    self._note(node, json.loads(line))

        self._streams[node] = stream, threading.Thread(target=read, daemon=True)
        self._streams[node][1].start()

    def _note(self, node, event):
        action, moment = event["Action"], event["timeNano"] / 1e9
        key, about = event["Actor"]["ID"], event["Actor"]["Attributes"]
        if event["Type"] == "node":
            if about.get("state.new") == "down":
                self._history.declared_down[about["name"]].append(moment)
        elif action == "start":
            service, slot, task = about["name"].removeprefix("s_").split(".")
            names = {"id": key, "node": node, "service": service, "slot": int(slot), "task": task}
            life = self._lives[key] = Life(moment, **names, revision=about[REVISION])
            if service in VOLUMES:
                older = (e for e in self._history.of(service) if e.node == node and e.end == NEVER)
                life.is_unheld = any(older) and self._has_no_fence(service)
            self._history.lives.append(life)
            if service in VOLUMES and self._tokens:
                life.has_data = self._has_data(life)
        elif life := self._lives.get(key):
            if action == "health_status: healthy":
                life.healthy_at = min(life.healthy_at, moment)
            elif action == "kill":
                life.signalled_at = min(life.signalled_at, moment)
            elif action == "die":
                life.end = min(life.end, moment)

    def _has_no_fence(self, service):
        with suppress(OSError, RuntimeError, http.client.HTTPException):
            return FENCE_LABEL not in spec_of(self._swarm, f"s_{service}")["Labels"]
        return False

    def _has_data(self, life):
        try:
            volume = self._swarm.api(f"/volumes/s_{VOLUMES[life.service]}", node=life.node)
        except (OSError, http.client.HTTPException):  # The node's plug was pulled just then.
            return (life.service, life.node) in self._tokens
        file = Path(volume["Mountpoint"], "token")
        return file.exists() and file.read_text() == self._tokens.get((life.service, life.node))
