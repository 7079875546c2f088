"""The steps that commands share: read the input, plan, and verify the plan."""

import gc
import io
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import click

from roost.cli.exits import ended_at_once_by_interrupt, own_fault
from roost.cli.inputs import Inputs
from roost.cli.terminal import Progress, warn_of
from roost.formats.load import Loaded, collector_paused, load
from roost.formats.reading import Options
from roost.model import Plan, Problem, Strategy


class Planning:
    """One command's run. `seconds` has the time that each step took."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs
        self.seconds: dict[str, float] = {}

    def read(self, *, to_check: bool = False) -> Problem:
        """With `to_check`, the caller shows the warnings, since some become findings."""
        return self.load(to_check=to_check).problem

    def load(self, *, to_check: bool = False) -> Loaded:
        inputs, live = self.inputs, None
        if not inputs.clusters:
            from roost.cli.live import LiveCluster

            live = LiveCluster(inputs)
        elif inputs.host or inputs.docker_context or inputs.kubeconfig or inputs.kube_context:
            raise click.UsageError("Give either --cluster or a live cluster's address, not both.")
        options = Options(
            stack=inputs.stack,
            namespace=inputs.namespace,
            run_as=inputs.run_as,
            scale=inputs.scale,
            profiles=inputs.profiles,
            env_files=inputs.env_files,
            environ=dict(os.environ),
            reports_misplaced_keys=to_check,
        )
        # A progress line would write over the questions of ssh or a credential plugin.
        with self.step("read", "Reading", quiet=live is not None):
            loaded = load(inputs.files, inputs.clusters, options, inputs.down, live)
        if not to_check:
            self.warn(loaded.problem)
        return loaded

    def warn(self, problem: Problem) -> None:
        warn_of(problem.warnings, complete=self.inputs.complete)

    def solve(self, problem: Problem, *, with_fixes: bool = False) -> Plan:
        """A plan that has passed the verifier."""
        from roost import engine
        from roost.engine.verify import VerificationError, verify

        with self.step("solve", "Placing") as progress:

            def advance(done: int, total: int) -> None:
                progress.stage = f"Placing: {done:,} of {total:,}"

            strategy = Strategy(self.inputs.strategy)
            limit, started = self.inputs.time_limit, time.monotonic()
            plan = engine.plan(problem, strategy, advance, limit)
            if with_fixes:
                progress.stage = "Trying fixes"
                seconds = engine.time_to_cure(limit, time.monotonic() - started)
                plan = engine.cure(problem, plan, strategy, seconds)
        with self.step("verify", "Verifying the plan"):
            try:
                verify(problem, plan)
            except VerificationError as error:
                raise own_fault(
                    f"the plan failed its check, so it is not shown: {error}"
                ) from error
        return plan

    @contextmanager
    def step(self, name: str, title: str, quiet: bool = False) -> Iterator[Progress]:
        started = time.perf_counter()
        with (
            collector_paused(),
            nullcontext() if name == "read" else ended_at_once_by_interrupt(),
            Progress(io.StringIO() if quiet else sys.stderr, title) as progress,
        ):
            yield progress
            gc.freeze()  # What a step makes lives until the end, so the collector need not walk it.
        self.seconds[name] = time.perf_counter() - started
