"""AUTOHOME-ORCA (Lv et al., SemEval-2019 Task 8) and the systems that its paper compares."""

# Imported before torch, so that a missing `neural` extra raises an error that says how to fix it.
import threadwise.neural  # noqa: F401
