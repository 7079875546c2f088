"""The stack that the soak keeps alive."""

import json
from collections import Counter

from tests.labs.docker import IMAGE

NODES = ("pi", "nuc", "nas", "jetson-nano")
PAIRS_HOME = "jetson-nano"
FAST = "fast"  # The node label that `api` follows.
REVISION, BAD = "soak.revision", "bad"
RULES = {
    "a": [{"separate": "b"}],
    "b": ["node.hostname ==~ nuc"],
    "picky": ["node.hostname == n* || node.hostname == pi"],
    "soft": ["node.hostname ==~ jetson-nano", "node.hostname ==~ nas"],
    "web": [{"separate": "web"}],
    "cache": [f"node.hostname ==~ {PAIRS_HOME}"],
    "app": [{"colocate": "cache"}],
    "api": [f"node.labels.{FAST} ==~ yes", {"move": "start-first"}],
    "db": ["node.hostname ==~ nas"],
    "store": ["node.hostname !=~ pi"],
}
MOST_REPLICAS = {"a": 2, "b": 2, "picky": 3, "soft": 2, "web": 3}
FIXED_REPLICAS = {"api": 3, "store": 2}
VOLUMES = {"db": "rows", "store": "blobs"}

_IDLE = "trap exit TERM; sleep 9999 & wait"
_SCRIPTS = {
    # Slow to become healthy, so that blows can land in its moves.
    "api": f"(sleep 2; touch /tmp/up) & {_IDLE}",
    # Deaf to SIGTERM, so that a second writer would find the first still there.
    **dict.fromkeys(VOLUMES, "sleep 9999 & wait"),
}
_HEALTH = {"test": ["CMD", "test", "-e", "/tmp/up"], "interval": "1s", "retries": 1000}


class Stack:
    def __init__(self):
        self.replicas, self.revisions = dict.fromkeys(RULES, 1) | FIXED_REPLICAS, Counter()

    def text(self, *, bad=None, failure_action="pause", is_stock=False):
        """`bad` names a service whose release crashes."""
        services = {name: self._service(name) for name in RULES}
        if bad:
            services[bad]["command"][-1] = "sleep 0.5; exit 1"
            services[bad]["labels"][REVISION] = BAD
            updating = {"monitor": "10s", "failure_action": failure_action}
            services[bad]["deploy"]["update_config"] |= updating
        if is_stock:
            # Else Swarm may put both on one node before anybody can know of the deploy.
            services["store"]["deploy"]["placement"] = {"max_replicas_per_node": 1}
        volumes = {volume: {} for volume in VOLUMES.values()}
        return json.dumps({"version": "3.8", "services": services, "volumes": volumes})

    def _service(self, name):
        service = {
            "image": IMAGE,
            "command": ["sh", "-c", _SCRIPTS.get(name, _IDLE)],
            "labels": {REVISION: str(self.revisions[name])},
            "stop_grace_period": "2s",
            "deploy": {
                "replicas": self.replicas[name],
                "labels": {"roost.rules": json.dumps(RULES[name])},
                "restart_policy": {"delay": "200ms"},
                "update_config": {"monitor": "200ms"},
            },
        }
        if name in VOLUMES:
            service["volumes"] = [f"{VOLUMES[name]}:/data"]
        if name == "api":
            service["healthcheck"] = _HEALTH
            service["deploy"]["update_config"]["order"] = "start-first"
        return service
