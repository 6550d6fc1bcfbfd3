"""The screen: finds instructions aimed at the model, forged markers and live credentials."""

from .screen import Detector, Screen, Verdict

__all__ = ["Detector", "Screen", "Verdict"]
