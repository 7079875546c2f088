"""An engine that answers at once and never changes. A real one would run what a fuzzer makes up."""

import asyncio
import re
from urllib.parse import unquote

import h11
import msgspec

CONTAINER, IMAGE, NETWORK = "c" * 64, "sha256:" + "1" * 64, "e" * 64
_IMAGE = {"Id": IMAGE, "RepoTags": ["redis:latest"], "RepoDigests": [], "Created": 1, "Labels": {}}
_NETWORK = {"Id": NETWORK, "Name": "net", "Driver": "bridge", "Scope": "local", "Labels": {}}
_VOLUME = {"Name": "data", "Driver": "local", "Scope": "local", "Labels": {}, "Options": None}
_NETWORKS = {"NetworkSettings": {"Networks": {}}, "HostConfig": {}, "Mounts": []}
_LISTED = {"Id": CONTAINER, "Names": ["/web"], "State": "running", "Created": 1, **_NETWORKS}
_INSPECTED = {
    "Id": CONTAINER,
    "Name": "/web",
    "Created": "2024-01-01T00:00:00Z",
    "State": {"Status": "running", "Running": True},
    "Image": IMAGE,
    "Config": {"Image": "redis", "Labels": {"team": "a"}, "Env": ["affinity:container!=db*"]},
    **_NETWORKS,
}
_INFO = {
    "ID": "one",
    "Name": "one",
    "OSType": "linux",
    "Architecture": "x86_64",
    "NCPU": 64,
    "MemTotal": 1 << 40,
    "ServerVersion": "28.0.0",
    "Plugins": {"Volume": ["local"]},
    "Swarm": {"NodeID": "n", "LocalNodeState": "active", "ControlAvailable": True},
}
_NODE = {
    "ID": "n",
    "Version": {"Index": 1},
    "Spec": {"Role": "manager", "Availability": "active", "Labels": {}},
    "Description": {"Hostname": "one", "Platform": {"OS": "linux", "Architecture": "x86_64"}},
    "Status": {"State": "ready"},
}
_SERVICE = {
    "ID": "s",
    "Version": {"Index": 1},
    "Spec": {
        "Name": "api",
        "Labels": {},
        "TaskTemplate": {"ContainerSpec": {"Image": "redis"}, "Placement": {}},
        "Mode": {"Replicated": {"Replicas": 0}},
    },
}
_ANSWERS = {
    "GET /(_ping|version)": (200, {"ApiVersion": "1.47"}),
    "GET /info": (200, _INFO),
    "GET /containers/json": (200, [_LISTED]),
    f"GET /containers/(web|{CONTAINER})/json": (200, _INSPECTED),
    f"(GET|PUT|HEAD) /containers/{CONTAINER}/.*": (200, {}),
    "POST /containers/create": (201, {"Id": "d" * 64, "Warnings": []}),
    f"POST /containers/{CONTAINER}/exec": (201, {"Id": "x"}),
    f"POST /containers/{CONTAINER}/.*": (200, {}),
    "(GET|POST) /exec/x/.*": (200, {}),
    "GET /images/json": (200, [_IMAGE]),
    f"GET /images/(redis|{IMAGE})/json": (200, {**_IMAGE, "Os": "linux", "Architecture": "amd64"}),
    "POST /(images/(create|load|.*/tag)|build|commit)": (200, {"status": "done"}),
    "GET /networks/?": (200, [_NETWORK]),
    f"GET /networks/{NETWORK}": (200, _NETWORK),
    "GET /volumes/?": (200, {"Volumes": [_VOLUME]}),
    "GET /volumes/data": (200, _VOLUME),
    "POST /volumes/create": (201, _VOLUME),
    r"POST /(containers|images|networks|volumes)/prune": (
        200,
        {"SpaceReclaimed": 0, "ContainersDeleted": None},
    ),
    "GET /nodes": (200, [_NODE]),
    "GET /nodes/n": (200, _NODE),
    "GET /services": (200, [_SERVICE]),
    "GET /services/(s|api)": (200, _SERVICE),
    "GET /(tasks|configs)": (200, []),
}
_OTHERWISE = (404, {"message": "not found"})


class StandIn:
    def __init__(self):
        self.paths = []
        """Those that it was asked for."""

    async def attend(self, reader, writer):
        state = h11.Connection(h11.SERVER, 1 << 20)
        try:
            while not isinstance(event := state.next_event(), h11.ConnectionClosed):
                if event is h11.NEED_DATA:
                    state.receive_data(await reader.read(1 << 16))
                elif isinstance(event, h11.Request):
                    request = event
                elif isinstance(event, h11.EndOfMessage):
                    writer.write(b"".join(map(state.send, self._answer(request))))
                    if state.our_state is not h11.DONE:
                        await reader.read()
                        break
                    state.start_next_cycle()
        except (OSError, h11.RemoteProtocolError, asyncio.CancelledError):
            pass  # The gateway cuts a request off when its client does.
        finally:
            writer.close()

    def _answer(self, request):
        path = re.sub(r"^/v[0-9.]+/", "/", unquote(request.target.decode().partition("?")[0]))
        self.paths.append(path)
        call = f"{request.method.decode()} {path}"
        headers = [("Api-Version", "1.47")]
        if call == "GET /events":
            return [h11.Response(status_code=200, headers=headers)]
        status, value = next((v for k, v in _ANSWERS.items() if re.fullmatch(k, call)), _OTHERWISE)
        body = msgspec.json.encode(value)
        head = h11.Response(
            status_code=status, headers=[*headers, ("Content-Length", str(len(body)))]
        )
        return [head, h11.Data(b"" if request.method == b"HEAD" else body), h11.EndOfMessage()]
