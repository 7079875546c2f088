"""Fuzzes the parsers, one after another. It needs `pip install atheris`.

    python -m tests.fuzz [--seconds 600] [--folder FOLDER] [TARGET…]

A target is a module here with `SEEDS`, `WORDS` and a `check(data)` that raises on a fault, and
perhaps a `mutate(data, chance)` and a `close()`. The folder keeps its corpus, and one input for
each kind of fault.
"""

import argparse
import importlib
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
import traceback
import zlib
from pathlib import Path

from tests.fuzz import TARGETS

SLOW_SECONDS = 2
STRETCHED_BYTES = 50_000
STRETCH_ONE_IN = 400


class TooSlow(KeyboardInterrupt):
    """Of a kind that neither roost nor asyncio catches."""


def give_up(*_):
    raise TooSlow(f"over {SLOW_SECONDS} s of CPU")


def stretched(data):
    """Short inputs hide quadratic time, so a few have some of their bytes repeated."""
    digest = zlib.crc32(data)
    if not data or digest % STRETCH_ONE_IN:
        return data
    chance = random.Random(digest)
    start = chance.randrange(len(data))
    piece = data[start : start + chance.choice((1, 1, 2, 3, 5, 8))]
    return data[:start] + piece * (STRETCHED_BYTES // len(piece)) + data[start:]


class Campaign:
    """Goes on after a fault, and ends the process when its CPU time is spent."""

    def __init__(self, target, folder, seconds):
        self.target, self.folder, self.seconds = target, folder, seconds
        self.runs, self.next_report, self.faults = 0, 0, set()

    def run(self, data):
        data = stretched(data)
        self.runs += 1
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, SLOW_SECONDS)
            self.target.check(data)
        except (Exception, TooSlow) as error:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            self.keep(data, error)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        if (spent := time.process_time()) >= self.next_report:
            self.next_report = min(spent + 10, self.seconds)
            counts = f"{spent:.0f} s of CPU, {self.runs} runs, {len(self.faults)} faults"
            print(f"{self.folder.name}: {counts}", flush=True)
            if spent >= self.seconds:
                if hasattr(self.target, "close"):
                    self.target.close()
                os._exit(bool(self.faults))  # libFuzzer's own limit is by the wall clock.

    def keep(self, data, error):
        frames = traceback.extract_tb(error.__traceback__)
        last = [each for each in frames if each.filename != __file__][-1]
        kind = f"{type(error).__name__}-{Path(last.filename).stem}-{last.lineno}"
        if kind not in self.faults:
            self.faults.add(kind)
            (self.folder / kind).write_bytes(data)
            print(f"FAULT {self.folder / kind}: {str(error)[:300]!r}", flush=True)


def fuzz(name, folder, seconds):
    import atheris

    with atheris.instrument_imports(include=["roost", "h11"]):
        target = importlib.import_module(f"tests.fuzz.{name}")

    def mutate(data, longest, seed):
        if seed % 2 and hasattr(target, "mutate"):
            return target.mutate(bytes(data), random.Random(seed))[:longest]
        return atheris.Mutate(data, longest)

    corpus, words = folder / "corpus", folder / "words"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.SEEDS):
        (corpus / f"seed-{number}").write_bytes(seed.encode())
    spelt = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in target.WORDS)
    words.write_text("".join(f'"{word}"\n' for word in spelt))
    signal.signal(signal.SIGVTALRM, give_up)
    options = [f"-dict={words}", f"-artifact_prefix={folder}/", "-max_len=1024", "-verbosity=0"]
    options += ["-timeout=86400", "-report_slow_units=86400"]  # These go by the wall clock too.
    campaign = Campaign(target, folder, seconds)
    atheris.Setup([name, str(corpus), *options], campaign.run, custom_mutator=mutate)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz")
    parser.add_argument("targets", nargs="*", default=TARGETS, help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=float, default=600, help="of CPU, for each target")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir(), "roost-fuzz"))
    given = parser.parse_args()
    if len(given.targets) == 1:
        fuzz(given.targets[0], given.folder / given.targets[0], given.seconds)
    # libFuzzer runs only once in a process.
    again = [sys.executable, "-m", "tests.fuzz", f"--seconds={given.seconds}"]
    codes = [subprocess.call([*again, f"--folder={given.folder}", each]) for each in given.targets]
    sys.exit(any(codes))


if __name__ == "__main__":
    main()
