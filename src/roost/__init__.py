"""roost decides where containers run."""

__version__ = "0.1.0"
