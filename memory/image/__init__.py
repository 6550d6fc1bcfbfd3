"""recall.v1, the portable image of one session."""

from .exporting import export_image
from .importing import import_image, store_image

__all__ = ["export_image", "import_image", "store_image"]
