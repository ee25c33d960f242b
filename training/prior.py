"""Pre-trains the default ranker's prior: `python -m training.prior`.

It reads only the training period of each public forum.
"""

from collections.abc import Iterator

import numpy as np

from benchmarks.forums import EARLY_TRAVEL, GIS, HISTORY, TRAVEL, URHO3D
from threadwise.rankers.default.dataset import RankingDataset, build_dataset
from threadwise.rankers.default.mlp import MLPScorer
from threadwise.rankers.default.optimizer import OptimizerConfig, train_scorer
from threadwise.rankers.default.ranker import PRIOR_PATH
from threadwise.rankers.default.weights_file import save_scorer
from threadwise.text.encoder import DEFAULT_ENCODER, NO_ENCODER

PUBLIC_FORUMS = (GIS, HISTORY, TRAVEL, EARLY_TRAVEL, URHO3D)
# Per forum. Some questions are seen without an encoder, because some users route without one.
MAX_QUESTION_COUNT_BY_ENCODER = {DEFAULT_ENCODER: 4000, NO_ENCODER: 400}
PRETRAINING_CONFIG = OptimizerConfig(epoch_count=4, learning_rate=2e-3, prior_regularization=30)
SEED = 0


def iterate_datasets() -> Iterator[RankingDataset]:
    """Yield a dataset of the newest training questions for each forum and encoder."""
    for public_forum in PUBLIC_FORUMS:
        with public_forum.open_forum() as forum:
            for encoder_name, max_question_count in MAX_QUESTION_COUNT_BY_ENCODER.items():
                history = forum.indexes.get_current(encoder_name)
                split = public_forum.build_split(forum, history)
                dataset = build_dataset(split.training, max_question_count)
                if dataset is not None:
                    yield dataset


def main() -> None:
    """Train the prior from random weights, and overwrite `PRIOR_PATH`."""
    dataset = RankingDataset.concatenate(list(iterate_datasets()))
    rng = np.random.default_rng(SEED)
    initial_scorer = MLPScorer.create_untrained(dataset, rng)
    save_scorer(train_scorer(initial_scorer, dataset, PRETRAINING_CONFIG, rng), PRIOR_PATH)
    print(f"Wrote {PRIOR_PATH.name} from {len(dataset):,} questions.")


if __name__ == "__main__":
    main()
