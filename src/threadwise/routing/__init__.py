"""Question routing: the point-in-time history, the `Ranker` interface, and explained results."""
