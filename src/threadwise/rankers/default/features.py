"""The feature matrix of the default ranker, shared by training, evaluation and live routing.

Nearly every feature is the logarithm of a ratio to the forum's average. It therefore has the same
meaning on every forum, and is 0 on a forum that lacks what it measures.
"""

import numpy as np

from threadwise.rankers.default.activity_features import ANSWERING_FEATURES, ASKING_FEATURES
from threadwise.rankers.default.affinity_features import AFFINITY_FEATURES
from threadwise.rankers.default.context_features import CONTEXT_FEATURES
from threadwise.rankers.default.feature_group import FeatureInputs
from threadwise.rankers.default.similarity_features import (
    ANSWER_COVERAGE_FEATURES,
    BEST_MATCH_FEATURES,
    QUESTION_COVERAGE_FEATURES,
    TAG_COVERAGE_FEATURES,
)
from threadwise.routing.arrays import Floats, Indices
from threadwise.routing.case import Case

FEATURE_GROUPS = (
    AFFINITY_FEATURES,
    ANSWERING_FEATURES,
    BEST_MATCH_FEATURES,
    TAG_COVERAGE_FEATURES,
    QUESTION_COVERAGE_FEATURES,
    ANSWER_COVERAGE_FEATURES,
    ASKING_FEATURES,
    CONTEXT_FEATURES,
)
FEATURE_NAMES = tuple(
    f"{group.name}.{column_name}" for group in FEATURE_GROUPS for column_name in group.column_names
)


def compute_features(case: Case, members: Indices) -> Floats:
    """Return the float32 features of `members`, with shape (len(members), len(FEATURE_NAMES))."""
    inputs = FeatureInputs.from_case(case, members)
    values = []
    for group in FEATURE_GROUPS:
        columns = group.compute(inputs)
        values += [columns[name] for name in group.column_names]
    transposed_features = np.empty((len(values), len(members)), np.float32)
    for index, column in enumerate(values):
        transposed_features[index] = column
    return np.ascontiguousarray(transposed_features.T)
