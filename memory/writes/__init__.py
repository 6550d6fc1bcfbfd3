"""The writes, each of them one transaction."""
