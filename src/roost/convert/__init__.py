"""`roost convert`, and its rewrites from one Compose file to another."""
