"""A whole gateway, in this process, before a stand-in engine. No request may be its own fault.

An input is raw HTTP, or else `METHOD TARGET` on a line and then a body.
"""

import asyncio
import io
import json
import tempfile
from contextlib import asynccontextmanager, redirect_stderr
from functools import cache
from urllib.parse import quote_from_bytes

import h11

from roost.backends.gateway.app import run_gateway
from roost.backends.gateway.gateway import Settings
from roost.backends.gateway.http.server import serve
from tests.fuzz.stand_in import StandIn

_CONTAINER = {
    "Image": "redis",
    "Env": ["constraint:node==one", "affinity:team==~/a/", "reschedule:off"],
    "Labels": {"roost.rules": "[separate: db]", "com.docker.compose.project": "p"},
    "ExposedPorts": {"80/tcp": {}},
    "HostConfig": {
        "Memory": 1,
        "NanoCpus": 1,
        "CpuQuota": 1,
        "Binds": ["data:/d"],
        "Mounts": [{"Type": "volume", "Source": "v1", "VolumeOptions": {"DriverConfig": {}}}],
        "PortBindings": {"80/tcp": [{"HostIp": "", "HostPort": "80-90"}]},
        "VolumesFrom": ["web:ro"],
        "NetworkMode": "net",
        "DeviceRequests": [{"Count": 1, "Capabilities": [["tpu"]]}],
    },
    "NetworkingConfig": {"EndpointsConfig": {"net": {"Links": ["web:w"]}}},
}
_SERVICE = {
    "Name": "api",
    "Labels": {"com.docker.stack.namespace": "s"},
    "TaskTemplate": {
        "ContainerSpec": {"Image": "redis", "Env": ["A=1"], "Labels": {}, "Mounts": []},
        "Resources": {"Reservations": {"NanoCPUs": 1, "MemoryBytes": 1}},
        "Placement": {"Constraints": ["node.role==manager"], "Preferences": [], "MaxReplicas": 1},
    },
    "Mode": {"Replicated": {"Replicas": 1}},
    "UpdateConfig": {"Parallelism": 1, "Order": "stop-first"},
    "EndpointSpec": {"Ports": [{"PublishedPort": 80, "PublishMode": "host"}]},
}
_WITH_RULES = {**_SERVICE, "Name": "db", "Labels": {"roost.rules": "[separate: api]"}}
SEEDS = [
    "GET /_ping HTTP/1.1\r\nHost: d\r\n\r\nHEAD /v1.41/_ping HTTP/1.0\r\n\r\n",
    "POST /containers/web/exec HTTP/1.1\r\nHost: d\r\nTransfer-Encoding: chunked\r\n"
    "Expect: 100-continue\r\n\r\n2\r\n{}\r\n0\r\nA: b\r\n\r\n",
    "POST /containers/web/attach HTTP/1.1\r\nHost: d\r\nUpgrade: tcp\r\nContent-Length: 0\r\n\r\n",
    "PUT /containers/web/archive?path=/ HTTP/1.1\r\nHost: d\r\nContent-Length: 1\r\n\r\nx",
    f"POST /v1.41/containers/create?name=new\n{json.dumps(_CONTAINER)}",
    f"POST /services/create\n{json.dumps(_SERVICE)}",
    f"POST /services/create\n{json.dumps(_WITH_RULES)}",
    f"POST /services/api/update?version=1&rollback=\n{json.dumps(_SERVICE)}",
    'GET /containers/json?all=1&limit=2&since=web&filters={"name":["^w"],"network":{"e":true}}',
    'GET /events?since=1.5&filters={"label":["roost.node=one"]}',
    'POST /containers/prune?filters={"label!":["a"]}',
    "GET /containers/ccc/json",
    "POST /containers/web/rename?name=other",
    'POST /containers/web/update\n{"Memory": 1}',
    "DELETE /containers/old?force=1&link=0",
    'POST /exec/x/start\n{"Tty": false}',
    "GET /images/json",
    "GET /images/get?names=redis",
    "POST /images/create?fromImage=redis&tag=7",
    "POST /images/redis/tag?repo=a/b&tag=c",
    "DELETE /images/sha256:111",
    "POST /commit?container=web\n{}",
    "POST /build?t=a\ntar",
    'GET /networks?filters={"id":["e"],"dangling":["1"]}',
    'POST /networks/create\n{"Name": "n", "Driver": "overlay", "Labels": {}, "Options": {}, '
    '"IPAM": {"Config": [{"Subnet": "10.0.0.0/24"}]}}',
    'POST /networks/net/connect\n{"Container": "web", "EndpointConfig": {"NetworkID": "e"}}',
    'GET /volumes?filters={"name":["data$"]}',
    'POST /volumes/create\n{"Name": "v2", "Driver": "local", "DriverOpts": {"type": "nfs"}}',
    "DELETE /volumes/data",
    "POST /commit?container=../images/redis",
    "GET /info",
    "GET /roost/cluster",
]
WORDS = [
    *("GET ", "HEAD ", "POST ", "CONNECT ", "/json", "/kill", "/logs", "/push", "/history", "/v1."),
    *(
        "%00",
        "%0a",
        "%2f",
        "%ff",
        "../",
        "&before=",
        "&until=",
        "previous",
        "/system/df",
        "/version",
    ),
    *("Content-Length: 00\r\n", "Connection: close\r\n", "Upgrade: h2c\r\n", "Trailer: A\r\n"),
]
ODD_VALUES = [None, True, -1, 2**70, 1.5, "", "..", "a\0/?é", [], [None], [[]], {}, {"": None}]


def mutate(data, chance):
    """Changes of bytes seldom leave JSON whole, so this changes one of its values."""
    line, _, body = data.partition(b"\n")
    try:
        root = [json.loads(body)]
    except (ValueError, RecursionError):
        return chance.choice(SEEDS).encode()
    places = [(root, 0)]
    for parent, step in places:
        if isinstance(value := parent[step], dict | list):
            places += [
                (value, each) for each in (value if type(value) is dict else range(len(value)))
            ]
    parent, step = chance.choice(places)
    parent[step] = chance.choice(ODD_VALUES)
    return line + b"\n" + json.dumps(root[0]).encode()


def framed(data):
    line, _, body = data.partition(b"\n")
    if b" HTTP/" in line:
        return data
    method, _, target = line.partition(b" ")
    target = quote_from_bytes(target, safe=bytes(range(33, 127))).encode()
    head = b"%b %b HTTP/1.1\r\nHost: d\r\nContent-Length: %d\r\n\r\n" % (method, target, len(body))
    return head + body


class Client:
    """A `Stream` that sends its bytes in two parts, and leaves once its answer has begun."""

    def __init__(self, data, handle):
        self.parts = [part for part in (data[: len(data) // 2], data[len(data) // 2 :]) if part]
        self.handle, self.requests, self.received = handle, [], b""
        self.has_heard = asyncio.Event()

    async def ask(self, request):
        self.requests.append(request)
        self.has_heard.clear()
        return await self.handle(request)

    async def read(self):
        if self.parts:
            return self.parts.pop(0)
        if self.requests and self.requests[-1].is_read and not self.requests[-1].is_answered:
            await self.has_heard.wait()
        return b""

    async def write(self, data):
        self.received += data
        self.has_heard.set()

    async def write_eof(self):
        pass

    def close(self):
        pass


class Bench:
    """Takes the place of a listener, and so is handed the gateway's routes."""

    url = "memory"

    def __init__(self):
        self.loop, self.engine = asyncio.new_event_loop(), StandIn()
        self.folder = tempfile.TemporaryDirectory()
        self.routes = self.loop.create_future()
        self.running = self.loop.create_task(self.run())
        starting = asyncio.wait([self.routes, self.running], return_when=asyncio.FIRST_COMPLETED)
        self.loop.run_until_complete(starting)
        assert not self.running.done(), self.running.exception()

    async def run(self):
        path = f"{self.folder.name}/engine.sock"
        async with await asyncio.start_unix_server(self.engine.attend, path):
            settings = Settings(ledger=f"{self.folder.name}/ledger.db")
            engines = [f"one=unix://{path}"]
            await run_gateway(
                settings, [self], engines=engines, cluster=None, metrics=None, environ={}
            )

    @asynccontextmanager
    async def serving(self, handle):
        self.routes.set_result(handle)
        yield

    def close(self):
        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            runner.get_loop()  # Closing it cancels every task.
        self.folder.cleanup()


bench = cache(Bench)


def close():
    bench().close()
    bench.cache_clear()


def check(data):
    faults = []

    async def handle(request):
        try:
            return await bench().routes.result()(request)
        except Exception as error:
            faults.append(error)
            raise

    client = Client(framed(data), handle)
    with redirect_stderr(io.StringIO()) as log:
        bench().engine.paths.clear()
        bench().loop.run_until_complete(asyncio.wait_for(serve(client, client.ask), 120))
    if "event=error request=" in log.getvalue():
        raise faults[-1]
    assert "event=error" not in log.getvalue(), log.getvalue()
    assert "was not understood" not in log.getvalue(), log.getvalue()
    for path in bench().engine.paths:
        assert not {".", ".."} & set(path.split("/")), f"the engine was asked for {path}"
    check_answer(client)


def check_answer(client):
    """The first one, if there is any, is HTTP. A handler's refusal is JSON with a message."""
    if not client.received:
        return
    method = client.requests[0].method if client.requests else "GET"
    reader = h11.Connection(h11.CLIENT)
    reader.send(h11.Request(method=method, target="/", headers=[("Host", "d"), ("Upgrade", "tcp")]))
    reader.send(h11.EndOfMessage())
    reader.receive_data(client.received)
    while isinstance(head := reader.next_event(), h11.InformationalResponse):
        pass
    if client.requests and method != "HEAD" and getattr(head, "status_code", 0) >= 400:
        assert json.loads(reader.next_event().data)["message"]
