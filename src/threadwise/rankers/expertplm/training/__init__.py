"""Pre-training, fine-tuning and exporting ExpertPLM with torch."""

# Imported before torch, so that a missing `neural` extra raises an error that says how to fix it.
import threadwise.neural  # noqa: F401
