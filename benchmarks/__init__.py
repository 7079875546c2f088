"""Measurements of roost beside the programs that it is compared with."""
