"""What stops a message, a notification or a cost. Only the names below are public."""

from .batch import Batch, BatchStats, Lease
from .boundary import BoundaryCategory, BoundaryRouter, Decision, train_router
from .budget import Budget, BudgetWarning
from .cache import CacheStats, GenerationCache
from .decision_counts import boundary_counts
from .freshness import FreshnessGate
from .limiter import RateLimiter
from .notification import Freshness, FreshnessAudit, Notification, RefusalReason
from .spend import Usage

__all__ = [
    "Batch",
    "BatchStats",
    "BoundaryCategory",
    "BoundaryRouter",
    "Budget",
    "BudgetWarning",
    "CacheStats",
    "Decision",
    "Freshness",
    "FreshnessAudit",
    "FreshnessGate",
    "GenerationCache",
    "Lease",
    "Notification",
    "RateLimiter",
    "RefusalReason",
    "Usage",
    "boundary_counts",
    "train_router",
]
