"""Containers that avoid each other."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

LABELS = {"kind": "rival", "com.docker.swarm.affinities": '["kind!=rival"]'}
ONE_EACH = ["e1", "e2", "e3"]


def sabotaged(fault):
    return sys.executable, str(Path(__file__).with_name("sabotage.py")), fault


def at_once(calls):
    ready = threading.Barrier(len(calls))

    def when_all_are_ready(call):
        ready.wait()
        return call()

    with ThreadPoolExecutor(len(calls)) as threads:
        return list(threads.map(when_all_are_ready, calls))


def race(gateways, count):
    """The answers to that many simultaneous creates, shared among the gateways."""
    chosen = (gateways[number % len(gateways)] for number in range(count))
    return at_once([lambda each=each: each.create(Labels=LABELS) for each in chosen])
