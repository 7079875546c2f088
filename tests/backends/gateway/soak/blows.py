"""The trouble. Each blow lasts for a `with` block, and is mended at its end."""

import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, suppress

from tests.backends.gateway.soak.actions import Operator
from tests.backends.gateway.soak.projects import BIND, SERVICES
from tests.labs import wait_for
from tests.labs.cables import Cable
from tests.labs.gateway import LabGateway

RESCHEDULE_AFTER = 2
_SLOWNESS = 3.5  # Longer than the gateway waits for a list.


def states(gateway: LabGateway) -> list[str]:
    """Of the engines, by its log. One with no name may be in it under two."""
    output = gateway.process.output()
    assert gateway.process.poll() is None, f"the gateway ended:\n{output}"
    changes = re.findall(r"event=engine-(up|down) engine=(\S+)", output)
    return list({engine: state for state, engine in changes}.values())


class Blows:
    def __init__(
        self,
        op: Operator,
        cables: Mapping[LabGateway, Mapping[str, Cable]],
        wipe_ledger: Callable[[], None],
    ) -> None:
        self.op, self._cables, self._wipe_ledger = op, cables, wipe_ledger
        self.kinds: dict[str, Callable[[], AbstractContextManager]] = {
            "engine killed": self._engine_killed,
            "engine frozen": self._engine_frozen,
            "engine slowed": self._engine_slowed,
            "gateway cut off": self._cut_off,
            "gateway killed in mid-command": self._killed_in_mid_command,
            "gateway restarted with an engine down": self._restarted_with_an_engine_down,
            "ledger lost": self._ledger_lost,
            "ledger lost with an engine down": self._ledger_lost_with_an_engine_down,
        }

    def play(self, kind: str) -> None:
        op = self.op
        op.say(kind.upper())
        prunes_early = op.dice.random() < 0.5
        with self.kinds[kind]():
            if prunes_early:
                op.prune()
        op.say("mended")
        for gateway in op.gateways:
            self._wait_for_engines(gateway, len(op.lab.names))
        if not prunes_early:
            op.prune()
        op.settle()
        op.seen[kind] += 1

    @contextmanager
    def _engine_killed(self) -> Iterator[None]:
        with self._dead(self._victim(lambda service: SERVICES[service].asks_to_move)):
            self.op.command()
            with self._long_enough_to_reschedule(self.op.gateways):
                self.op.command()
                yield

    @contextmanager
    def _engine_frozen(self) -> Iterator[None]:
        engine = self._victim()
        with self._silent(engine), self.op.lab.frozen(engine):
            self.op.command()
            with self._long_enough_to_reschedule(self.op.gateways):
                yield

    @contextmanager
    def _engine_slowed(self) -> Iterator[None]:
        engine = self._victim(lambda service: service in ("cart", "index"))
        for cables in self._cables.values():
            cables[engine].slow(_SLOWNESS)
        self.op.command("changed up")
        yield
        for cables in self._cables.values():
            cables[engine].mend()

    @contextmanager
    def _cut_off(self) -> Iterator[None]:
        gateway = self.op.dice.choice(self.op.gateways)
        cables = self.op.dice.sample(list(self._cables[gateway].values()), len(self.op.lab.names))
        for cable in cables:
            cable.cut()
        self.op.command()
        with self._long_enough_to_reschedule([gateway]):
            yield
        # One by one, so that for a while the others look dead beside one that lives.
        for count, cable in enumerate(cables, 1):
            cable.mend()
            self._wait_for_engines(gateway, count)

    @contextmanager
    def _killed_in_mid_command(self) -> Iterator[None]:
        op, gateway = self.op, self.op.dice.choice(self.op.gateways)
        steps = op.dice.randint(1, 6)

        def kill(runs: list[Future]) -> None:
            def has_got_far() -> bool:
                changes.update(set(op.witness.containers()) ^ before)
                return len(changes) >= steps or all(run.done() for run in runs)

            changes: set = set()
            wait_for(has_got_far, "the commands to get under way", timeout=240, longest_pause=0.05)
            gateway.process.end()

        def broke_a_command() -> bool:
            before.clear()
            before.update(op.witness.containers())
            succeeded = op.command("changed up", meanwhile=kill)
            _start(gateway)
            return not succeeded

        before: set = set()
        wait_for(broke_a_command, "a kill to land in mid-command", timeout=600)
        yield

    @contextmanager
    def _restarted_with_an_engine_down(self) -> Iterator[None]:
        with self._dead(self._victim()):
            gateway = self.op.dice.choice(self.op.gateways)
            gateway.process.end()
            _start(gateway)
            self.op.command("up")
            self.op.command()
            yield

    @contextmanager
    def _ledger_lost(self) -> Iterator[None]:
        self.op.command()
        self._lose_ledger()
        self.op.command()
        yield

    @contextmanager
    def _ledger_lost_with_an_engine_down(self) -> Iterator[None]:
        with self._dead(self._victim()):
            self._lose_ledger()
            self.op.command("up")
            self.op.command()
            yield

    def _lose_ledger(self) -> None:
        for gateway in self.op.gateways:
            gateway.process.end()
        self._wipe_ledger()
        self.op.tokens.excuse_all_but(self.op.witness.containers(), [BIND])
        for gateway in self.op.gateways:
            _start(gateway)

    def _victim(self, matters: Callable[[str], bool] = bool) -> str:
        """An engine that has something to lose."""
        op = self.op
        holders = {each.engine for each in op.witness.containers() if matters(each.service)}
        engine = next(e for e in op.dice.sample(op.lab.names, len(op.lab.names)) if e in holders)
        op.say(f"  the engine is {engine}")
        return engine

    @contextmanager
    def _silent(self, engine: str) -> Iterator[None]:
        self.op.witness.silent.add(engine)
        yield
        self.op.witness.silent.remove(engine)

    @contextmanager
    def _dead(self, engine: str) -> Iterator[None]:
        with self._silent(engine):
            self.op.lab.stop(engine)
            yield
            self.op.lab.start(engine)

    @contextmanager
    def _long_enough_to_reschedule(self, gateways: Sequence[LabGateway]) -> Iterator[None]:
        wait_for(lambda: all("down" in states(each) for each in gateways), "the outage to be seen")
        due = time.monotonic() + RESCHEDULE_AFTER + 1
        yield
        # Nothing is meant to move, so there is no event to wait for.
        wait_for(lambda: time.monotonic() > due)

    def _wait_for_engines(self, gateway: LabGateway, count: int) -> None:
        wait_for(lambda: states(gateway).count("up") >= count, f"{count} engines to rejoin")


def _start(gateway: LabGateway) -> None:
    with suppress(TimeoutError):  # A busy machine gets longer.
        gateway.start()
    wait_for(lambda: "event=ready" in gateway.process.output(), "the gateway to be ready")
