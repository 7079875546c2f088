"""An integer programme, and HiGHS to solve it."""

from collections.abc import Iterable, Mapping
from functools import cache
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

INFINITY = float("inf")


@cache
def has_solver() -> bool:
    return find_spec("highspy") is not None


class Sum:
    """A constant plus multiples of variables. `most` is the highest value that it can have."""

    __slots__ = ("constant", "most", "terms")

    def __init__(self, constant: float = 0) -> None:
        self.constant = self.most = constant
        self.terms: dict[int, float] = {}

    def add(self, other: "Sum", factor: float = 1) -> "Sum":
        """`most` stays right as long as variables can't be negative."""
        self.constant += other.constant * factor
        self.most += (other.most if factor > 0 else other.constant) * factor
        for column, coefficient in other.terms.items():
            self.terms[column] = self.terms.get(column, 0) + coefficient * factor
        return self

    def value_in(self, values: Mapping[int, float] | list[float]) -> float:
        return self.constant + sum(values[column] * k for column, k in self.terms.items())


def total(parts: Iterable[Sum], constant: float = 0) -> Sum:
    result = Sum(constant)
    for part in parts:
        result.add(part)
    return result


def combined(*parts: tuple[float, Sum]) -> Sum:
    result = Sum()
    for factor, part in parts:
        result.add(part, factor)
    return result


class Solution(NamedTuple):
    values: list[float]
    is_optimal: bool


class Program:
    def __init__(self) -> None:
        self._upper: list[float] = []
        self._is_whole: list[bool] = []
        self._bounds: list[float] = []
        self._starts = [0]
        self._columns: list[int] = []
        self._coefficients: list[float] = []

    @property
    def size(self) -> int:
        return len(self._upper)

    def variable(self, most: float, *, whole: bool = True) -> Sum:
        """From 0 to `most`."""
        result = Sum()
        result.terms[self.size], result.most = 1, most
        self._upper.append(most)
        self._is_whole.append(whole)
        return result

    def at_most(self, amount: Sum, bound: float) -> None:
        if amount.terms:
            self._columns += amount.terms
            self._coefficients += amount.terms.values()
            self._starts.append(len(self._columns))
            self._bounds.append(bound - amount.constant)

    def any_of(self, amount: Sum) -> Sum:
        """Is 1 where the amount is above zero. Elsewhere the solver may choose."""
        if amount.constant > 0 or not amount.terms:
            return Sum(float(amount.constant > 0))
        if amount.most <= 1:
            return amount
        flag = self.variable(1)
        self.at_most(combined((1, amount), (-amount.most, flag)), 0)
        return flag

    def minimise(
        self, objective: Sum, start: Mapping[int, float], *, seconds: float, nodes: int, gap: float
    ) -> Solution | None:
        """`start` has known values of some variables. `nodes` limits the search repeatably."""
        import highspy

        model = highspy.HighsLp()
        model.num_col_, model.num_row_ = self.size, len(self._bounds)
        costs = np.zeros(self.size)
        costs[list(objective.terms)] = list(objective.terms.values())
        model.col_cost_, model.col_lower_, model.col_upper_ = (
            costs,
            np.zeros(self.size),
            self._upper,
        )
        model.row_lower_, model.row_upper_ = [-INFINITY] * len(self._bounds), self._bounds
        kinds = highspy.HighsVarType.kContinuous, highspy.HighsVarType.kInteger
        model.integrality_ = [kinds[whole] for whole in self._is_whole]
        matrix = model.a_matrix_
        matrix.format_ = highspy.MatrixFormat.kRowwise
        matrix.start_, matrix.index_, matrix.value_ = (
            self._starts,
            self._columns,
            self._coefficients,
        )
        solver = highspy.Highs()
        options: dict[str, bool | int | float] = {
            "output_flag": False,
            "threads": 1,
            "time_limit": max(seconds, 0.01),
            "mip_max_nodes": nodes,
            "mip_rel_gap": 0.0,
            "mip_abs_gap": gap,
        }
        for name, value in options.items():
            solver.setOptionValue(name, value)
        solver.passModel(model)
        if start:
            columns = np.array(list(start), np.int32)
            solver.setSolution(len(start), columns, np.array(list(start.values()), np.float64))
        solver.run()
        if solver.getInfo().primal_solution_status != int(highspy.kSolutionStatusFeasible):
            return None
        is_optimal = solver.getModelStatus() == highspy.HighsModelStatus.kOptimal
        return Solution(list(solver.getSolution().col_value), is_optimal)
