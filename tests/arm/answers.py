"""Prints roost's answers, one to a line, so that two machines' can be compared.

python -m tests.arm.answers examples
python -m tests.arm.answers random SEEDS
"""

import json
import sys
import time
from pathlib import Path

import msgspec
from click.testing import CliRunner
from msgspec.structs import replace

from roost.analysis.check import check
from roost.analysis.fixes import with_fixes
from roost.cli.main import main
from roost.engine import explain, plan, rebalance
from roost.model import NODE, UNLIMITED, Strategy

INPUTS = [*sorted(Path("examples").glob("*/cluster.yml")), Path("tests/arm/scale-down/cluster.yml")]
COMMANDS = (["plan"], ["explain"], ["check", "--survive", "node"], ["rebalance"])


def on_examples():
    for cluster in INPUTS:
        (workloads,) = (path for path in cluster.parent.glob("*.y*ml") if path != cluster)
        for command in COMMANDS:
            words = [*command, "-f", str(workloads), "--cluster", str(cluster), "-o", "json"]
            done = CliRunner().invoke(main, words)
            assert done.exit_code in (0, 1), (words, done.output)
            document = json.loads(done.stdout)
            document.pop("seconds", None)
            yield " ".join(words), [done.exit_code, document]


def magnified(problem, factor):
    """An odd factor gives amounts low bits, so that one cut to 32 bits is unlike its fellows."""

    def node(each):
        amounts = {name: min(has * factor, UNLIMITED) for name, has in each.capacity.items()}
        return replace(each, capacity=amounts)

    def workload(each):
        requests = tuple(replace(one, amount=one.amount * factor) for one in each.requests)
        return replace(each, requests=requests)

    nodes, workloads = map(node, problem.nodes), map(workload, problem.workloads)
    return replace(problem, nodes=tuple(nodes), workloads=tuple(workloads))


def problems(seeds):
    from tests.engine.problems import random_problem, tiny_problem  # It asks whether RE2 is there.

    for seed in range(seeds):
        yield f"tiny {seed}", tiny_problem(seed)
        yield f"plain {seed}", random_problem(seed)
        if seed % 2:
            yield f"magnified {seed}", magnified(random_problem(seed), 3**15)
        if seed % 10 == 0:
            yield f"wide {seed}", random_problem(seed, nodes=40, workloads=4, replicas=20)


def on_random_problems(seeds):
    for number, (name, problem) in enumerate(problems(seeds)):
        strategy = list(Strategy)[number % len(Strategy)]
        planned = plan(problem, strategy)
        names = sorted({each.name for each in problem.workloads if not each.terminating})
        yield f"plan {name}", with_fixes(problem, planned, strategy)
        yield f"explain {name}", list(explain(problem, planned, names))
        yield f"check {name}", check(problem, planned, [NODE], (), strategy).findings
        yield f"rebalance {name}", rebalance(problem, strategy)


if __name__ == "__main__":
    sys.modules.update(highspy=None, re2=None)  # A board has neither.
    time.monotonic = lambda: 0.0  # A search that the clock cut short would differ by machine.
    answers = on_examples() if sys.argv[1] == "examples" else on_random_problems(int(sys.argv[2]))
    for answer in answers:
        print(msgspec.json.encode(answer, enc_hook=repr, order="deterministic").decode())
