"""Small tools that know nothing of memories."""
