"""One Docker endpoint in front of several engines."""
