"""Moves tasks from chosen nodes to chosen nodes, at the cost of no healthy task."""
