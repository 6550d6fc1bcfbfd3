"""Long-term memory that can be trusted and audited. Only the names below are public."""

from .errors import (
    ConflictError,
    CorruptBlobError,
    CorruptImageError,
    ExhaustedError,
    InputError,
    LimitError,
    LockedError,
    ModelError,
    NotFoundError,
    RevokedError,
    SealedError,
    StoreError,
    TombstonedError,
    TrothError,
    WithheldError,
)
from .ledger.events import EventKind, EventList, LedgerEvent, LedgerStats
from .ledger.ledger import Ledger
from .models.encoder import LocalEmbeddings
from .records import Action, Clearance, Hit, Page, Record, Status
from .retrieval import Retrieval
from .scope import Scope
from .screen import Screen, Verdict
from .session import Session
from .store import Memory
from .tiers import Tier, normalize_memory
from .upkeep.verify import Problem, Verification

__all__ = [
    "Action",
    "Clearance",
    "ConflictError",
    "CorruptBlobError",
    "CorruptImageError",
    "EventKind",
    "EventList",
    "ExhaustedError",
    "Hit",
    "InputError",
    "Ledger",
    "LedgerEvent",
    "LedgerStats",
    "LimitError",
    "LocalEmbeddings",
    "LockedError",
    "Memory",
    "ModelError",
    "NotFoundError",
    "Page",
    "Problem",
    "Record",
    "Retrieval",
    "RevokedError",
    "Scope",
    "Screen",
    "SealedError",
    "Session",
    "Status",
    "StoreError",
    "Tier",
    "TombstonedError",
    "TrothError",
    "Verdict",
    "Verification",
    "WithheldError",
    "normalize_memory",
]
