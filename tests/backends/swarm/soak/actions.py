"""The things that the soak does to a Swarm, each noted in its history."""

import time
from contextlib import suppress

from roost.backends.swarm.lease import SECONDS as LEASE_SECONDS
from roost.clients.docker.errors import is_leaderless
from tests.backends.swarm.live import Controller, wait_for_state
from tests.backends.swarm.soak.history import Span, clock
from tests.backends.swarm.soak.stack import FAST, NODES, Stack
from tests.labs import wait_for


def comes_true(condition, timeout, longest_pause=0.1):
    """For what a blow hopes for, and earlier blows may have ruled out."""
    with suppress(TimeoutError):
        return wait_for(condition, timeout=timeout, longest_pause=longest_pause)
    return False


class Operator:
    def __init__(self, swarm, witness, history):
        self.swarm, self.witness, self.history = swarm, witness, history
        self.stack, self.down, self.drained = Stack(), [], []
        self.controller, self.fast = None, None
        self.processes, self.faults = [], []

    def say(self, *words):
        print(clock(time.time()), *words, flush=True)

    def spawn_deploy(self, *flags, **release):
        file = self.swarm.folder / "stack.yml"
        file.write_text(self.stack.text(**release))
        command = ("deploy", "-c", file, "--resolve-image=never", *flags, "s")
        self.processes.append(self.swarm.spawn_roost(*command))
        return self.processes[-1]

    def deploy(self, *flags, check=False, **release):
        process = self.spawn_deploy(*flags, **release)
        code = process.wait(360)
        self.say(f"  deploy exited {code}: {process.log.name}")
        # With nodes down it may refuse, or give up waiting. It may not fail in any other way.
        assert code in ((0,) if check else (0, 1, 3)), process.output()

    def write(self, *command, **options):
        """With stock Docker, which doesn't try again after a rival's write or an election."""

        def has_landed():
            try:
                self.swarm.docker(*command, **options)
            except RuntimeError as error:
                if "out of sequence" not in str(error) and not is_leaderless(str(error)):
                    raise
                return False
            return True

        began = time.time()
        if not comes_true(has_landed, 60):
            self._restart_manager(began)
            wait_for(has_landed, f"docker {command[0]} {command[1]}")

    def _restart_manager(self, since):
        """After an election a follower's copy of the Swarm can stop, and roost advises this."""
        running = (node for node in self.swarm.managers if node not in self.down)
        newest = {
            node: max(each["Version"]["Index"] for each in self.swarm.api("/configs", node=node))
            for node in running
        }
        assert newest[self.swarm.manager] < max(newest.values()), "a write starved for no cause"
        self.history.stalls.append(stall := Span(since))
        self.history.blows.append((time.time(), "restart_stuck_manager"))
        self.unplug(self.swarm.manager)
        self.gather_managers()
        stall.close()

    def open_nodes(self):
        return [node for node in NODES if node not in (*self.down, *self.drained)]

    def make_fast(self, node):
        self.say(f"  {FAST}: {node}")
        self.write("node", "update", f"--label-add={FAST}=yes", node)
        if self.fast not in (None, node):
            self.write("node", "update", f"--label-rm={FAST}", self.fast)
        self.fast = node

    def unplug(self, node):
        self.say(f"  unplug {node}")
        self.witness.unplug(node)
        self.down.append(node)

    def plug_in(self, node):
        self.say(f"  plug in {node}")
        self.witness.plug_in(node)
        self.down.remove(node)

    def drain(self, node):
        self.say(f"  drain {node}")
        self.history.drained[node].append(Span())
        self.write("node", "update", "--availability=drain", node)
        self.drained.append(node)

    def reactivate(self, node):
        self.say(f"  reactivate {node}")
        self.write("node", "update", "--availability=active", node)
        self.history.drained[node][-1].close()
        self.drained.remove(node)

    def start_controller(self):
        if not self.controller:
            self.controller = Controller(self.swarm, settle=1)
            self.processes.append(self.controller.process)
            self.controller.looks_again(1)
            if self.history.controllers:
                self.note_dead_holder()
            self.history.controllers.append(Span())

    def kill_controller(self):
        if self.controller:
            assert self.controller.process.poll() is None, self.controller.process.output()
            self.controller.process.end()
            self.history.controllers[-1].close()
            self.controller = None

    def note_dead_holder(self):
        """A process that was killed may keep the lease, and its claims, for one more term."""
        self.history.stalls.append(Span(end=time.time() + LEASE_SECONDS))

    def gather_managers(self):
        """So that the quorum can spare one."""
        for node in self.swarm.managers:
            if node in self.down:
                self.plug_in(node)
        return self.swarm.wait_for_leader()

    def heal(self):
        for node in list(self.down):
            self.plug_in(node)
        for node in list(self.drained):
            self.reactivate(node)
        self.start_controller()
        for node in NODES:
            wait_for_state(self.swarm, node, "ready")
