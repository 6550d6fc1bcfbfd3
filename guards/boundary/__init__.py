"""The boundary router: a local classifier that stops a message before it reaches the model."""

from .decision import BoundaryCategory, Decision
from .router import BoundaryRouter
from .training import train_router

__all__ = ["BoundaryCategory", "BoundaryRouter", "Decision", "train_router"]
