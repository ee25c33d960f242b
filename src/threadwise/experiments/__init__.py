"""Reproductions of the papers' experiments: ExpertPLM's studies and AUTOHOME-ORCA."""
