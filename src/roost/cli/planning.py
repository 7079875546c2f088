"""The steps that commands share: read the input, plan, and verify the plan."""

import gc
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import click

from roost.cli.exits import own_fault
from roost.cli.inputs import Inputs
from roost.cli.terminal import Progress, page_for
from roost.formats.load import collector_paused, load_problem
from roost.formats.reading import Options
from roost.model import Plan, Problem, Strategy
from roost.report.reasons import write_warnings

NO_CLUSTER = """\
Say which cluster to plan for with --cluster FILE. Any of these makes one:
  echo 'nodes: [{name: node, count: 3}]' > cluster.yml
  kubectl get nodes,pods -A -o json > cluster.json
  docker node inspect $(docker node ls -q) > cluster.json"""


class Planning:
    """One command's run. `seconds` has the time that each step took."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs
        self.seconds: dict[str, float] = {}

    def read(self) -> Problem:
        inputs = self.inputs
        if not inputs.clusters:
            raise click.UsageError(NO_CLUSTER)
        options = Options(
            stack=inputs.stack,
            namespace=inputs.namespace,
            run_as=inputs.run_as,
            scale=inputs.scale,
            profiles=inputs.profiles,
            env_files=inputs.env_files,
            environ=dict(os.environ),
        )
        with self._step("read", "Reading"):
            problem = load_problem(inputs.files, inputs.clusters, options, inputs.down)
        page = page_for(sys.stderr, complete=inputs.complete)
        write_warnings(page, problem.warnings)
        sys.stderr.write(page.take())
        return problem

    def solve(self, problem: Problem) -> Plan:
        """A plan that has passed the verifier."""
        from roost import engine
        from roost.engine.verify import VerificationError, verify

        with self._step("solve", "Placing") as progress:

            def advance(done: int, total: int) -> None:
                progress.stage = f"Placing: {done:,} of {total:,}"

            strategy = Strategy(self.inputs.strategy)
            plan = engine.plan(problem, strategy, advance, self.inputs.time_limit)
        with self._step("verify", "Verifying the plan"):
            try:
                verify(problem, plan)
            except VerificationError as error:
                raise own_fault(
                    f"the plan failed its check, so it is not shown: {error}"
                ) from error
        return plan

    @contextmanager
    def _step(self, name: str, title: str) -> Iterator[Progress]:
        started = time.perf_counter()
        with collector_paused(), Progress(sys.stderr, title) as progress:
            yield progress
            gc.freeze()  # What a step makes lives until the end, so the collector need not walk it.
        self.seconds[name] = time.perf_counter() - started
