"""Middleware and tools for `create_agent`."""
