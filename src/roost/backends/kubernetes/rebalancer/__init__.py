"""Moves Kubernetes pods by evicting them, while `roost scheduler` holds their destinations."""
