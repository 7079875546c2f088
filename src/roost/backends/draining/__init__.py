"""Carries out a drain on any orchestrator. All its state is on the nodes, so it may be killed."""
