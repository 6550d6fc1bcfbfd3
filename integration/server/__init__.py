"""The ledger's HTTP API and the operator's console. They need the `server` extra."""

from .app import create_app
from .running import serve

__all__ = ["create_app", "serve"]
