"""What stops a message, a notification or a cost. Only the names below are public."""

from .boundary import BoundaryCategory, BoundaryRouter, Decision

__all__ = ["BoundaryCategory", "BoundaryRouter", "Decision"]
