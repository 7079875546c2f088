"""Reads a state into results and words: outcomes, verdicts, and the reasons in both."""

from roost.engine.explanations.verdicts import explain

__all__ = ["explain"]
