"""The implementations of `threadwise.routing.ranker.Ranker`."""
