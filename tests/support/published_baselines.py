"""Settings and helpers that train a published baseline on the synthetic forum."""

import math

import pytest
from threadpoolctl import threadpool_limits

from threadwise.evaluation import splits
from threadwise.routing.ranker import PUBLISHED, get_ranker_class

# These are imported during collection, so that `reduce_training_overhead` covers their libraries.
RANKER_CLASSES = {name: get_ranker_class(name) for name in PUBLISHED}
SKIP_GRAM_RANKERS = ("doc2vec", "useremb")
# PMEF's head concatenates the question and the member, and is slow to learn their interaction.
STEP_COUNTS = {"cntn": 32, "nerank": 64, "tcqr": 32, "rmrn": 32, "pmef": 192}


@pytest.fixture(autouse=True, scope="module")
def limit_blas_threads():
    """Use one BLAS thread. Idle threads spin, which dominates the CPU time of a small PCA."""
    with threadpool_limits(1):
        yield


def build_converging_settings(ranker_name):
    """Return settings that suffice to learn the expert of each topic; None for other rankers."""
    if ranker_name not in PUBLISHED:
        return None
    if ranker_name in SKIP_GRAM_RANKERS:
        return {"width": "16", "epochs": "100"}
    return {
        "width": "16",
        "epochs": "20",
        "batch": "16",
        "rate": "0.02",
        "dropout": "0",
        "steps": str(STEP_COUNTS[ranker_name]),
    }


def build_minimal_settings(ranker_name):
    """Return settings for tests that need trained weights but no accuracy."""
    settings = build_converging_settings(ranker_name)
    if settings is None:
        return None
    length_setting = "epochs" if ranker_name in SKIP_GRAM_RANKERS else "steps"
    return settings | {length_setting: "4"}


def fit_baseline(ranker_name, history, until=math.inf):
    """Return the ranker `ranker_name`, trained with minimal settings on posts before `until`."""
    ranker = RANKER_CLASSES[ranker_name](build_minimal_settings(ranker_name))
    ranker.fit(splits.build_training_context(history, until))
    return ranker
