"""What plans again and words advice. Orchestrators' and vendors' names may live here."""
