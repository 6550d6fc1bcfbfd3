"""The load test behind `troth loadtest`."""
