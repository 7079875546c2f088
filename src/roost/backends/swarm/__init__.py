"""Makes an unmodified Docker Swarm keep roost's rules."""
