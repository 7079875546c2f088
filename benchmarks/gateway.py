"""What the gateway adds to a direct connection, on real engines. Exits 1 if a target is missed."""

import argparse
import http.client
import json
import re
import socket
import statistics
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from threading import Barrier

from tests.labs import DockerLab, LabUnavailable
from tests.labs.docker import IMAGE, request_at
from tests.labs.gateway import IDLE, LabGateway

ENGINES = ("e1", "e2", "e3")
TARGETS = {"milliseconds": 2, "ratio": 1.2, "megabytes": 20}
CALLS = {
    "ping": ("HEAD", "/_ping"),
    "version": ("GET", "/version"),
    "inspect": ("GET", "/containers/box/json"),
    "logs": ("GET", "/containers/box/logs?stdout=1"),
    "start (running)": ("POST", "/containers/box/start"),
    "stat a file": ("HEAD", "/containers/box/archive?path=/bin"),
    "image inspect": ("GET", f"/images/{IMAGE}/json"),
    "list": ("GET", "/containers/json?all=1"),
}


def connect(path: Path) -> http.client.HTTPConnection:
    connection = http.client.HTTPConnection("docker")
    connection.sock = socket.socket(socket.AF_UNIX)
    connection.sock.connect(str(path))
    return connection


def medians(paths: Sequence[Path], method: str, target: str, runs: int) -> list[float]:
    """Milliseconds on a kept connection to each socket. They take turns, to share any noise."""
    times: list[list[float]] = [[] for _ in paths]
    with closing(connect(paths[0])) as one, closing(connect(paths[1])) as other:
        for _ in range(runs):
            for connection, taken in zip((one, other), times, strict=True):
                started = time.perf_counter()
                connection.request(method, target)
                answer = connection.getresponse()
                body = answer.read()
                taken.append(time.perf_counter() - started)
                if answer.status >= 400:
                    raise RuntimeError(f"{method} {target} gave {answer.status}: {body!r}")
    return [statistics.median(taken) * 1000 for taken in times]


def time_creates(paths: Sequence[Path]) -> float:
    """Seconds for one create at each path, all sent at once. The containers are then removed."""
    start = Barrier(len(paths) + 1)

    def create(number: int) -> tuple[str, float]:
        start.wait()
        target, body = f"/containers/create?name=c{number}", {"Image": IMAGE, "Cmd": IDLE}
        status, answer = request_at(paths[number], "POST", target, body)
        if status != 201:
            raise RuntimeError(f"a create gave {status}: {answer!r}")
        return json.loads(answer)["Id"], time.perf_counter()

    with ThreadPoolExecutor(len(paths)) as threads:
        creates = threads.map(create, range(len(paths)))
        started = time.perf_counter()
        start.wait()
        made = list(creates)
    for path, (container, _) in zip(paths, made, strict=True):
        request_at(path, "DELETE", f"/containers/{container}")
    return max(ended for _, ended in made) - started


def megabytes(pid: int, field: str) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(rf"{field}:\s+(\d+) kB", status)[0]) * 1024 / 1e6


def time_copies(gateway: LabGateway, url: str, source: Path) -> tuple[float, float]:
    """Seconds for `docker cp` into the container, and out of it."""
    environ = {**gateway.environ(), "DOCKER_HOST": url}
    started = time.perf_counter()
    gateway.docker("cp", source, "box:/large", env=environ, timeout=900)
    halfway = time.perf_counter()
    counted = gateway.run("sh", "-c", "docker cp box:/large - | wc -c", env=environ, timeout=900)
    ended = time.perf_counter()
    if int(counted.stdout) < source.stat().st_size:
        raise RuntimeError(f"only {counted.stdout.strip()} bytes came back: {counted.stderr}")
    gateway.docker("exec", "box", "rm", "/large")
    return halfway - started, ended - halfway


def measure_latency(gateway: LabGateway, runs: int) -> float:
    print(f"{'median of ' + str(runs) + ', ms':<20}{'direct':>8}{'gateway':>9}{'added':>8}")
    paths, added = (gateway.lab.socket_path(), gateway.socket_path), []
    for name, (method, target) in CALLS.items():
        direct, through = medians(paths, method, target, runs)
        added.append(through - direct)
        print(f"{name:<20}{direct:8.2f}{through:9.2f}{added[-1]:8.2f}")
    print(f"Through the gateway a list asks {len(ENGINES)} engines; the direct one asks one.")
    return max(added)


def measure_creates(gateway: LabGateway, count: int, rounds: int) -> float:
    spread = [gateway.lab.socket_path(ENGINES[n % len(ENGINES)]) for n in range(count)]
    pairs = [
        (time_creates(spread), time_creates([gateway.socket_path] * count))
        for _ in range(rounds + 1)
    ][1:]  # The first opens the connections.
    direct, through = map(statistics.median, zip(*pairs, strict=True))
    print(
        f"{count} parallel creates, median of {rounds}: {through:.3f} s through the gateway, "
        f"{direct:.3f} s shared out evenly and sent straight to the same {len(ENGINES)} engines"
    )
    return through / direct


def measure_copies(gateway: LabGateway, size: int) -> float:
    source, pid = gateway.lab.folder / "large", gateway.process.pid
    with source.open("wb") as file:
        file.truncate(size * 10**6)
    direct = time_copies(gateway, gateway.lab.url(), source)
    Path(f"/proc/{pid}/clear_refs").write_text("5")  # The peak counts from here.
    before = megabytes(pid, "VmRSS")
    through = time_copies(gateway, gateway.url, source)
    peak = megabytes(pid, "VmHWM")
    print(
        f"docker cp of {size} MB, in and out: {through[0]:.1f} and {through[1]:.1f} s through the "
        f"gateway, {direct[0]:.1f} and {direct[1]:.1f} s direct; "
        f"the gateway had {before:.1f} MB before, and {peak:.1f} MB at its peak"
    )
    return peak - before


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Example: python -m benchmarks.gateway --megabytes 100"
    )
    parser.add_argument("--runs", type=int, default=500, help="of each call")
    parser.add_argument("--creates", type=int, default=50, help="in each round")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--megabytes", type=int, default=1000, help="to copy each way")
    options = parser.parse_args()
    try:
        with DockerLab(ENGINES, swarm=False) as lab:
            gateway = LabGateway(lab)
            gateway.docker("run", "-d", "--name=box", "-e", "constraint:node==e1", IMAGE, *IDLE)
            found = {
                "milliseconds": measure_latency(gateway, options.runs),
                "ratio": measure_creates(gateway, options.creates, options.rounds),
                "megabytes": measure_copies(gateway, options.megabytes),
            }
    except LabUnavailable as lack:
        sys.exit(f"No Docker lab: {lack}")
    for key, what in (
        ("milliseconds", "ms added to the call that gains most"),
        ("ratio", "times as long for parallel creates"),
        ("megabytes", "MB added by copying"),
    ):
        verdict = "met" if found[key] <= TARGETS[key] else "MISSED"
        print(f"{found[key]:.2f} {what} (target {TARGETS[key]}): {verdict}")
    return int(any(found[key] > TARGETS[key] for key in TARGETS))


if __name__ == "__main__":
    sys.exit(main())
