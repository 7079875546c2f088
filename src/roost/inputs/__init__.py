"""The one assembly of a problem, from files and live clusters."""
