"""HTTP as Docker speaks it, towards clients and towards engines."""
