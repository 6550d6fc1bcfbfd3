"""Words, vectors and scores."""
