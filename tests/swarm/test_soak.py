"""Random trouble for a real Swarm, whose containers are watched all the while.

ROOST_SOAK_SEED and ROOST_SOAK_SECONDS make it another, or a longer one.
"""

import json
import os
import time
from collections import Counter
from random import Random

from tests.labs import wait_for
from tests.labs.docker import IMAGE
from tests.swarm.live import Controller, sampled, steering_in, wait_for_state

NODES = ("pi", "jetson-nano", "nuc", "nas")
SEED = int(os.environ.get("ROOST_SOAK_SEED", "1"))
SECONDS = float(os.environ.get("ROOST_SOAK_SECONDS", "0"))
FEWEST_BLOWS = 10
RULES = {
    "a": [{"separate": "b"}],
    "b": ["node.hostname ==~ nuc"],
    "picky": ["node.hostname == n* || node.hostname == pi"],
    "soft": ["node.hostname ==~ jetson-nano", "node.hostname ==~ nas"],
    "web": [{"separate": "web"}],
    "db": [],
    "app": [{"colocate": "db"}],
}
MOST_REPLICAS = {"a": 2, "b": 2, "picky": 3, "soft": 2, "web": 3, "db": 1, "app": 1}


class Soak:
    def __init__(self, swarm, file):
        self.swarm, self.file, self.dice = swarm, file, Random(SEED)
        self.replicas, self.revisions = dict.fromkeys(RULES, 1), Counter()
        self.down, self.blows, self.logs = [], Counter(), []
        self.controller = None

    def deploy(self, *flags, check=False):
        services = {
            name: {
                "image": IMAGE,
                "command": [
                    "sh",
                    "-c",
                    f"trap exit TERM; sleep {9999 + self.revisions[name]} & wait",
                ],
                "stop_grace_period": "2s",
                "deploy": {
                    "replicas": self.replicas[name],
                    "restart_policy": {"delay": "200ms"},
                    "update_config": {"monitor": "200ms"},
                },
                "x-roost": rules,
            }
            for name, rules in RULES.items()
        }
        self.file.write_text(json.dumps({"version": "3.8", "services": services}))
        command = ("deploy", "-c", self.file, "--resolve-image=never", *flags, "s")
        done = self.swarm.roost(*command, check=check)
        # With nodes down it may refuse, or give up waiting. It may not fail in any other way.
        assert done.returncode in (0, 1, 3), done.stderr
        self.blows[f"deploys with exit {done.returncode}"] += 1

    def scale(self):
        name = self.dice.choice([name for name, most in MOST_REPLICAS.items() if most > 1])
        others = set(range(1, MOST_REPLICAS[name] + 1)) - {self.replicas[name]}
        self.replicas[name] = self.dice.choice(sorted(others))
        self.deploy("--timeout", 20)

    def redeploy(self):
        self.revisions[self.dice.choice(sorted(RULES))] += 1
        self.deploy("--timeout", 20)

    def kill_node(self):
        if len(self.down) == 2:
            self.start_node()
        node = self.dice.choice([name for name in NODES[1:] if name not in self.down])
        self.swarm.stop(node)
        self.down.append(node)
        if self.dice.random() < 0.7:  # Otherwise the next blow falls before Swarm knows.
            wait_for_state(self.swarm, node, "down")

    def start_node(self):
        if self.down:
            self.swarm.start(self.down.pop(0))

    def switch_controller(self):
        if self.controller:
            self.controller.process.end()
            self.controller = None
        else:
            self.controller = Controller(self.swarm, settle=1)
            self.logs.append(self.controller.process)

    def strike(self):
        blows = (self.scale, self.redeploy, self.kill_node, self.start_node, self.switch_controller)
        (blow,) = self.dice.choices(blows, (2, 2, 2, 2, 1 if self.controller else 4))
        self.blows[blow.__name__] += 1
        blow()
        looks = self.dice.randrange(12)
        if self.controller and looks % 3:
            self.controller.looks_again(looks // 3)

    def heal(self):
        while self.down:
            self.start_node()
        if not self.controller:
            self.switch_controller()

    def is_at_its_best(self):
        found = json.loads(self.swarm.roost("rebalance", "-o", "json", check=False).stdout)
        running = {name: self.swarm.running(f"s_{name}") for name in RULES}
        return (
            not found["moves"]
            and not any(each["broken"] for each in found["workloads"])
            and {name: nodes.total() for name, nodes in running.items()} == self.replicas
            and set(running["soft"]) == {"jetson-nano"}
            and set(running["b"]) == {"nuc"}
            and running["app"] == running["db"]
            and all(len(running[name]) == self.replicas[name] for name in ("a", "picky", "web"))
            and not steering_in(self.swarm)
        )


def breaches(swarm):
    found = []
    for node in NODES:
        held = swarm.containers(node)
        if (
            {"s_a", "s_b"} <= set(held)
            or held.count("s_web") > 1
            or ("s_picky" in held and node == "jetson-nano")
        ):
            found.append((time.strftime("%X"), node, held))
    return found


def test_no_hard_rule_breaks_and_the_best_placement_is_reached(swarm, tmp_path):
    soak = Soak(swarm, tmp_path / "stack.yml")
    soak.deploy(check=True)
    soak.switch_controller()
    end = time.monotonic() + SECONDS
    try:
        with sampled(lambda: breaches(swarm)) as samples:
            for _ in range(FEWEST_BLOWS):
                soak.strike()
            while time.monotonic() < end:
                soak.strike()
            soak.heal()
            for node in NODES:
                wait_for_state(swarm, node, "ready")
            soak.deploy(check=True)  # The last one may have been refused.
            wait_for(soak.is_at_its_best, "the best placement", longest_pause=2)
    finally:
        print(
            *(process.output() for process in soak.logs), swarm.roost("status", check=False).stdout
        )
    print(f"{len(samples)} samples; {dict(soak.blows)}")
    assert not [breach for sample in samples for breach in sample]
    assert not [process for process in soak.logs if "a fault in roost" in process.output()]
