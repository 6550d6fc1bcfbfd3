"""Scripts that make the bundled weights."""
