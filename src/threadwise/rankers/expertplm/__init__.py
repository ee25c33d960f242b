"""ExpertPLM (Peng, Liu and Yang, 2022). Only the `training` subpackage needs torch."""

from threadwise.rankers.expertplm.ranker import ExpertPLM

__all__ = ["ExpertPLM"]
