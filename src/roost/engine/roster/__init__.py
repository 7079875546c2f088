"""Compiled clusters that are kept up to date: replica by replica, or in cohorts of alike ones."""

from roost.engine.roster.roster import Choice, Roster

__all__ = ["Choice", "Roster"]
