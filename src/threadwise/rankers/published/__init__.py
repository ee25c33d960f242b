"""The seven published baselines of the ExpertPLM paper, one per module, and their shared parts."""

# Importing `threadwise.neural` raises a `ThreadwiseError` if the `neural` extra is not installed.
import threadwise.neural  # noqa: F401
