"""The steps that commands share: read the input, plan, and verify the plan."""

import gc
import io
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

import click

from roost.cli.exits import ExitCode, Failure, own_fault
from roost.cli.inputs import Inputs
from roost.cli.terminal import Progress, page_for
from roost.formats.load import collector_paused, load_problem
from roost.formats.reading import Options, Reading
from roost.model import Plan, Problem, Strategy
from roost.report.reasons import write_warnings

if TYPE_CHECKING:
    from roost.docker.swarm_lists import SwarmLists
    from roost.formats.docker_json.fleets import FleetSnapshot

_WITHOUT_A_SWARM = """\
To plan without a live Swarm, describe the nodes with --cluster FILE:
  echo 'nodes: [{name: node, count: 3}]' > cluster.yml"""


class Planning:
    """One command's run. `seconds` has the time that each step took."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs
        self.seconds: dict[str, float] = {}

    def read(self, *, to_check: bool = False) -> Problem:
        """With `to_check`, the caller shows the warnings, since some become findings."""
        inputs = self.inputs
        if inputs.clusters and (inputs.host or inputs.docker_context):
            raise click.UsageError("Give either --cluster or a live Swarm's address, not both.")
        live = None if inputs.clusters else self._read_live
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
        # A progress line would write over ssh's questions.
        with self.step("read", "Reading", quiet=live is not None):
            problem = load_problem(
                inputs.files, inputs.clusters, options, inputs.down, live, self._is_gateway
            )
        if not to_check:
            self.warn(problem)
        return problem

    def warn(self, problem: Problem) -> None:
        page = page_for(sys.stderr, complete=self.inputs.complete)
        write_warnings(page, problem.warnings)
        sys.stderr.write(page.take())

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

    @cached_property
    def _answer(self) -> "FleetSnapshot | SwarmLists | Exception":
        """A failure is kept for later, so that a fault in the files is told first."""
        from roost.cli.live import read_live
        from roost.docker import BadEndpoint, DockerError, Unreachable, find_endpoint

        host, context = self.inputs.host, self.inputs.docker_context
        try:
            endpoint = find_endpoint(host, context, os.environ)
            return read_live(endpoint, as_swarm=self.inputs.run_as == "stack")
        except BadEndpoint as error:
            return error
        except (Unreachable, DockerError) as error:
            if host or context:
                return error
            return Failure(ExitCode.UNREACHABLE, f"roost: {error}\n{_WITHOUT_A_SWARM}")

    def _is_gateway(self) -> bool:
        from roost.formats.docker_json.fleets import FleetSnapshot

        return isinstance(self._answer, FleetSnapshot)

    def _read_live(self, stack: str | None) -> Reading:
        from roost.formats.docker_json import read_swarm
        from roost.formats.docker_json.fleets import FleetSnapshot, read_fleet

        answer = self._answer
        if isinstance(answer, Exception):
            raise answer
        if isinstance(answer, FleetSnapshot):
            return read_fleet(answer, stack)
        return read_swarm(*answer, stack)

    @contextmanager
    def step(self, name: str, title: str, quiet: bool = False) -> Iterator[Progress]:
        started = time.perf_counter()
        with (
            collector_paused(),
            Progress(io.StringIO() if quiet else sys.stderr, title) as progress,
        ):
            yield progress
            gc.freeze()  # What a step makes lives until the end, so the collector need not walk it.
        self.seconds[name] = time.perf_counter() - started
