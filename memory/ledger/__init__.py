"""The record of what was served."""
