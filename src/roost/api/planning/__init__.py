"""Clusters, the questions that the engine is asked about them, and its answers."""
