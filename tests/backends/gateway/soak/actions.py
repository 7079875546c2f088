"""What the user does, and what each command may cost on one engine too."""

import re
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from random import Random

from tests.backends.gateway.soak.projects import ANONYMOUS, NAMED, SCALED, SERVICES, Project
from tests.backends.gateway.soak.verdicts import Tokens
from tests.backends.gateway.soak.witness import Witness
from tests.labs import wait_for
from tests.labs.gateway import LabGateway

COMMANDS = ("up", "changed up", "changed up", "down", "down -v")
SCALED_COMMANDS = ("scale", "scale", "changed up", "down")
PRUNES = ("volume prune", "volume prune --all", "container prune", "system prune --volumes")
_TEMPORARY_NAME = re.compile(r"[0-9a-f]{12}_")


def deck(dice: Random, cards: Sequence[str]) -> Iterator[str]:
    """Random, but even a short run meets every card."""
    while True:
        yield from dice.sample(cards, len(cards))


class Operator:
    def __init__(
        self, gateways: Sequence[LabGateway], witness: Witness, compose: Path, dice: Random
    ) -> None:
        self.gateways, self.witness, self.lab, self.dice = gateways, witness, witness.lab, dice
        self.seen: Counter[str] = Counter()
        self.tokens = Tokens(self.seen)
        names = sorted({each.project for each in SERVICES.values()})
        self.projects = [Project(name, self.lab, witness.folder, dice) for name in names]
        self._decks = [
            deck(dice, SCALED_COMMANDS if SCALED in each.replicas else COMMANDS)
            for each in self.projects
        ]
        self._prunes = deck(dice, PRUNES)
        self._compose, self._began = compose, time.monotonic()
        # Before API 1.42 there is no --all, and every prune of volumes takes named ones too.
        self._prunes_spare_names = self.lab.api("/version")["ApiVersion"] >= "1.42"
        self._maybe_stopped: set[str] = set()
        self._maybe_removed: set[str] = set()
        self._is_numbered_in_order = True

    def say(self, text: str) -> None:
        print(f"{time.monotonic() - self._began:7.1f} {time.strftime('%T')} {text}", flush=True)

    def command(
        self, verb: str | None = None, meanwhile: Callable[[list[Future]], None] | None = None
    ) -> bool:
        """One for each project, all at once. Says whether all succeeded."""
        verbs = [verb or next(cards) for cards in self._decks]
        lines = list(map(self._prepare, self.projects, verbs))
        with ThreadPoolExecutor() as pool:
            runs = [pool.submit(_run, self.dice.choice(self.gateways), line) for line in lines]
            if meanwhile:
                meanwhile(runs)
        errors = [run.result() for run in runs]
        for project, each, error in zip(self.projects, verbs, errors, strict=True):
            self._record(each, error, f"{project.name} {project.replicas}: ")
            if error:
                self._allow_for_half_a_command(project)
            elif not each.startswith("down"):
                project.is_changed = False
        self.tokens.judge(self.witness.starts())
        return not any(errors)

    def prune(self) -> None:
        verb = next(self._prunes)
        if not verb.startswith("volume"):
            running = [
                each
                for each in self.witness.containers()
                if each.is_running and each.service not in self._maybe_stopped
            ]
            self._maybe_removed |= self.tokens.excuse_all_but(running, ANONYMOUS)
        if "--all" in verb or ("volume" in verb and not self._prunes_spare_names):
            for service in self._maybe_removed:
                self.tokens.excuse(service, [NAMED])
        words = verb if self._prunes_spare_names else verb.removesuffix(" --all")
        error = _run(self.dice.choice(self.gateways), ["docker", *words.split(), "--force"])
        self._record(verb, error)

    def settle(self) -> None:
        """`up` may take a few tries: a create whose outcome is unknown holds its name a while."""
        wanted = Counter({k: n for each in self.projects for k, n in each.replicas.items()})

        def is_up() -> bool:
            succeeded = self.command("up")
            found = self.witness.containers()
            replicas = Counter((each.service, each.number) for each in found)
            for each in found:
                # Compose can't always clear up after a replacement that broke off half way.
                if replicas[each.service, each.number] > 1 and _TEMPORARY_NAME.match(each.name):
                    error = _run(self.gateways[0], ["docker", "rm", "--force", each.id])
                    self._record("rm of a leftover", error, f"{each.name}: ")
                    return False
            is_whole = len(replicas) == len(found) and all(each.is_running for each in found)
            if succeeded and is_whole and Counter(each.service for each in found) == wanted:
                return True
            self.seen["further tries of up"] += 1
            return False

        wait_for(is_up, "`up` to bring everything back, now that all is mended", timeout=240)
        self.tokens.judge(self.witness.starts())
        self.tokens.audit(self.witness)
        self.witness.forget_the_removed()
        self._maybe_stopped.clear()
        self._maybe_removed.clear()
        found = self.witness.containers()
        numbers = [each.number for each in found if each.service == SCALED]
        self._is_numbered_in_order = max(numbers) == len(numbers)
        self.say("all is in place: " + " ".join(f"{each.name}@{each.engine}" for each in found))

    def _prepare(self, project: Project, verb: str) -> list[object]:
        arguments = ["up", "-d"]
        if verb == "changed up":
            project.change()
        elif verb == "scale":
            before = project.replicas[SCALED]
            project.rescale()
            for number in range(project.replicas[SCALED] + 1, before + 1):
                self.tokens.excuse(
                    SCALED, ANONYMOUS, number if self._is_numbered_in_order else None
                )
        elif verb.startswith("down"):
            arguments = verb.split()
            project.change()
            for service in project.replicas:
                self.tokens.excuse(service, (*ANONYMOUS, NAMED) if "-v" in verb else ANONYMOUS)
            self._maybe_removed.update(project.replicas)
        project.write()
        return [self._compose, "-p", project.name, "-f", project.file, *arguments]

    def _allow_for_half_a_command(self, project: Project) -> None:
        if project.is_changed:
            self._maybe_stopped.update(project.replicas)
        if SCALED in project.replicas:
            self._is_numbered_in_order = False
            if project.is_changed:
                # Compose counts a leftover replacement as a replica, and may drop any other for it.
                self.tokens.excuse(SCALED, ANONYMOUS)

    def _record(self, verb: str, error: str | None, subject: str = "") -> None:
        self.seen[verb] += 1
        if error:
            self.seen["refusals" if "from daemon" in error else "other failures"] += 1
        self.say(f"  {subject}{verb}: {error or 'done'}")
        assert "a fault in roost" not in (error or "")


def _run(gateway: LabGateway, command: Sequence[object]) -> str | None:
    """Why it failed, if it did."""
    try:
        done = gateway.run(*command, check=False)
    except subprocess.TimeoutExpired:
        return "FAILED: it never ended"
    if done.returncode == 0:
        return None
    lines = done.stderr.strip().splitlines() or [f"exit {done.returncode}"]
    first = max((n for n, line in enumerate(lines) if "from daemon" in line), default=-1)
    return "FAILED: " + " ".join(map(str.strip, lines[first:]))[:400]
