"""A compiled cluster that is kept up to date, for servers that place one replica at a time."""

from roost.engine.roster.roster import Choice, Roster

__all__ = ["Choice", "Roster"]
