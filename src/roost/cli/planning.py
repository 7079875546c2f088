"""The steps that commands share: read the input and ask the engine, with a progress line."""

import gc
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import click

from roost.analysis.question import Question
from roost.cli.exits import ended_at_once_by_interrupt
from roost.cli.inputs import Inputs
from roost.cli.terminal import Progress, warn_of
from roost.formats.reading import Horizon, ReadOptions
from roost.inputs.load import LoadedProblem, load
from roost.model import Problem, Strategy


class Planning(Question):
    """One command's run."""

    def __init__(
        self,
        inputs: Inputs,
        horizon: Horizon = "applied",
        *,
        may_be_empty: bool = False,
        has_no_cluster: bool = False,
    ) -> None:
        super().__init__(Strategy(inputs.strategy), inputs.time_limit)
        self.inputs = inputs
        self._horizon: Horizon = horizon
        self._may_be_empty, self._has_no_cluster = may_be_empty, has_no_cluster

    def read(self, *, to_check: bool = False, warns: bool = True) -> Problem:
        """With `to_check`, the caller shows the warnings, since some become findings."""
        return self.load(to_check=to_check, warns=warns).problem

    def load(self, *, to_check: bool = False, warns: bool = True) -> LoadedProblem:
        inputs, live = self.inputs, None
        if not inputs.clusters and not self._has_no_cluster:
            from roost.inputs.live import LiveCluster

            live = LiveCluster(inputs.of_live_cluster())
        elif inputs.host or inputs.docker_context or inputs.kubeconfig or inputs.kube_context:
            raise click.UsageError("Give either --cluster or a live cluster's address, not both.")
        options = ReadOptions(
            stack=inputs.stack,
            namespace=inputs.namespace,
            run_as=inputs.run_as,
            scale=inputs.scale,
            profiles=inputs.profiles,
            env_files=inputs.env_files,
            environ=dict(os.environ),
            at_max=inputs.at == "max",
            horizon=self._horizon,
            to_check=to_check,
            has_no_cluster=self._has_no_cluster,
            may_be_empty=self._may_be_empty and not inputs.files,
        )
        with self.stage("read", "Reading"):
            loaded = load(inputs.files, inputs.clusters, options, inputs.down, live)
        if warns and not to_check:
            self.warn(loaded.problem)
        return loaded

    def warn(self, problem: Problem) -> None:
        warn_of(problem.warnings, complete=self.inputs.complete)

    @contextmanager
    def stage(self, name: str, doing: str = "") -> Iterator[None]:
        # A progress line would write over the questions of ssh or a credential plugin.
        is_quiet = name == "read" and not self.inputs.clusters
        with (
            super().stage(name, doing),
            nullcontext() if name == "read" else ended_at_once_by_interrupt(),
            Progress(io.StringIO() if is_quiet else sys.stderr, lambda: self.doing),
        ):
            yield
            gc.freeze()  # What a stage makes lives until the end, so the collector can skip it.
