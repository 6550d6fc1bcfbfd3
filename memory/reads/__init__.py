"""The reads: one serving path, and look-ups that serve nothing."""
