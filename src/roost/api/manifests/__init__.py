"""Manifests that people already have: loaded, added to, and written back."""
