"""kube-scheduler as an oracle for which nodes admit a pod.

It posts the nodes that passed all its filters to an extender, and makes no call when none did.
The extender here notes them, and answers with no node to only ask, or with one to bind there.
"""

import json
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.labs import KubeLab, wait_for
from tests.labs.kube_api import Object


def name_of(item: Object) -> str:
    return f"{item['metadata']['namespace']}/{item['metadata']['name']}"


class Extender(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _FilterHandler)
        self.offered: dict[str, set[str]] = {}
        self.choices: dict[str, str] = {}

    def filter(self, pod: str, nodes: list[str]) -> list[str]:
        self.offered.setdefault(pod, set(nodes))
        return [node for node in nodes if node == self.choices.get(pod)]


class _FilterHandler(BaseHTTPRequestHandler):
    server: Extender

    def handle(self) -> None:
        # kube-scheduler may be trying a pod again when it is stopped.
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self) -> None:
        call = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        kept = self.server.filter(name_of(call["Pod"]), call["NodeNames"])
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"NodeNames": kept}).encode())

    def log_message(self, *_: object) -> None:
        """Keeps a line for each call out of the test's output."""


def _is_decided(pod: Object) -> bool:
    for condition in pod["status"].get("conditions", ()):
        if condition["type"] == "PodScheduled":
            assert condition.get("reason") != "SchedulerError", condition["message"]
            return True
    return False


class Oracle:
    def __init__(self, lab: KubeLab, extender: Extender) -> None:
        self._api = lab.api
        self._extender = extender

    def ask(self, pods: Sequence[Object]) -> dict[str, set[str]]:
        """The nodes that admit each pod. None is bound, so none bears on another's verdict."""
        self._api.create_all(pods)
        wait_for(
            lambda: all(map(_is_decided, self._api.items("Pod", fieldSelector="spec.nodeName="))),
            "kube-scheduler to try every pod",
        )
        return {name: self._extender.offered.get(name, set()) for name in map(name_of, pods)}

    def bind(self, pod: Object, node: str) -> set[str]:
        """The nodes that admit the pod. If `node` is among them, the pod is now bound to it."""
        self._extender.choices[name_of(pod)] = node
        self._api.create(pod)
        wait_for(lambda: _is_decided(self._api.get(pod)), f"a decision on {name_of(pod)}")
        return self._extender.offered.get(name_of(pod), set())


@contextmanager
def consult(lab: KubeLab) -> Iterator[Oracle]:
    """Starts a fresh kube-scheduler: only at start-up is its cache known to be up to date."""
    with Extender() as extender:
        threading.Thread(target=extender.serve_forever, args=(0.02,), daemon=True).start()
        hook = {
            "urlPrefix": f"http://127.0.0.1:{extender.server_port}",
            "filterVerb": "filter",
            "nodeCacheCapable": True,
            "httpTimeout": "60s",
        }
        no_preemption = {"postFilter": {"disabled": [{"name": "*"}]}}
        try:
            lab.start_scheduler(
                {
                    "percentageOfNodesToScore": 100,
                    "profiles": [{"schedulerName": "default-scheduler", "plugins": no_preemption}],
                    "extenders": [hook],
                }
            )
            yield Oracle(lab, extender)
        finally:
            lab.stop_scheduler()
            extender.shutdown()
