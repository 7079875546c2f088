"""Reads a state into results and words: outcomes, verdicts, and the reasons in both."""
