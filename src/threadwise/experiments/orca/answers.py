"""Subtask B, answer veracity: three heads bagged over folds, and two voting ensembles of them."""

from collections.abc import Callable, Collection, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from threadwise.checking.folds import split_folds
from threadwise.checking.tasks import Post, Task
from threadwise.experiments.orca.checkpoints import ModelCheckpoint
from threadwise.experiments.orca.inputs import DEFAULT_FIELDS, build_answer_input
from threadwise.experiments.orca.networks import CLASS_COUNT, HeadType
from threadwise.experiments.orca.trainer import OrcaTrainer, Predictor

HEAD_TYPES: tuple[HeadType, ...] = ("cls", "avg", "lstm")
# The fields that precede the question body, in each row of the paper's Table 4.
ABLATION_FIELD_SETS = [(), ("category",), ("username",), ("subject",), DEFAULT_FIELDS]
MAJORITY_FRACTION = 0.5


def compute_vote_fractions(probabilities: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the fraction of checkpoints that predict each label, of shape (posts, labels).

    `probabilities` has shape (checkpoints, posts, labels).
    """
    one_hot_votes = np.eye(CLASS_COUNT)[probabilities.argmax(axis=2)]
    vote_fractions: NDArray[np.float64] = one_hot_votes.mean(axis=0)
    return vote_fractions


def apply_class_prior(
    vote_fractions: NDArray[np.float64], train_labels: Sequence[int]
) -> NDArray[np.float64]:
    """Weight each row that has no majority by the frequencies of `train_labels`, normalized."""
    weighted_votes = vote_fractions * np.bincount(train_labels, minlength=CLASS_COUNT)
    weighted_fractions = weighted_votes / weighted_votes.sum(axis=1, keepdims=True)
    has_majority = vote_fractions.max(axis=1, keepdims=True) > MAJORITY_FRACTION
    return np.where(has_majority, vote_fractions, weighted_fractions)


def select_checkpoints(
    checkpoints: Sequence[ModelCheckpoint], min_accuracy: float
) -> list[ModelCheckpoint]:
    """Return the checkpoints that reach `min_accuracy`, or the most accurate one if none does."""
    selected_checkpoints = [
        checkpoint for checkpoint in checkpoints if checkpoint.validation_accuracy >= min_accuracy
    ]
    if selected_checkpoints:
        return selected_checkpoints
    return [max(checkpoints, key=lambda checkpoint: checkpoint.validation_accuracy)]


def train_bagged_head(
    trainer: OrcaTrainer,
    posts: Sequence[Post],
    head_type: HeadType,
    fields: Collection[str] = DEFAULT_FIELDS,
    max_fold_count: int | None = None,
) -> Predictor:
    """Train one head on the first `max_fold_count` folds, and average its checkpoints."""
    checkpoints = _train_fold_checkpoints(trainer, posts, head_type, fields, max_fold_count)
    ensemble = select_checkpoints(checkpoints, trainer.settings.threshold)

    def predict_probabilities(new_posts: Sequence[Post]) -> NDArray[np.float64]:
        probabilities = _predict_per_checkpoint(trainer, ensemble, new_posts, fields)
        mean_probabilities: NDArray[np.float64] = probabilities.mean(axis=0)
        return mean_probabilities

    return predict_probabilities


def train_field_ablation(
    trainer: OrcaTrainer, posts: Sequence[Post], fields: Collection[str]
) -> Predictor:
    """Train the CLS head with only `fields` beside the question body."""
    return train_bagged_head(trainer, posts, "cls", fields, trainer.settings.field_folds)


def train_vote_ensemble(trainer: OrcaTrainer, posts: Sequence[Post]) -> Predictor:
    """Train all three heads, and give each of their checkpoints one vote."""
    checkpoints = []
    for head_type in HEAD_TYPES:
        checkpoints += _train_fold_checkpoints(trainer, posts, head_type, DEFAULT_FIELDS)
    ensemble = select_checkpoints(checkpoints, trainer.settings.threshold)

    def predict_vote_fractions(new_posts: Sequence[Post]) -> NDArray[np.float64]:
        probabilities = _predict_per_checkpoint(trainer, ensemble, new_posts, DEFAULT_FIELDS)
        return compute_vote_fractions(probabilities)

    return predict_vote_fractions


def train_distribution_ensemble(trainer: OrcaTrainer, posts: Sequence[Post]) -> Predictor:
    """Train the vote ensemble, and apply the class prior to posts that have no majority."""
    predict_vote_fractions = train_vote_ensemble(trainer, posts)
    train_labels = Task.ANSWERS.encode_labels(posts)

    def predict_probabilities(new_posts: Sequence[Post]) -> NDArray[np.float64]:
        return apply_class_prior(predict_vote_fractions(new_posts), train_labels)

    return predict_probabilities


def _train_fold_checkpoints(
    trainer: OrcaTrainer,
    posts: Sequence[Post],
    head_type: HeadType,
    fields: Collection[str],
    max_fold_count: int | None = None,
) -> list[ModelCheckpoint]:
    """Fine-tune one network per fold, and return the `settings.kept` best epochs of each."""
    settings = trainer.settings
    config = trainer.create_config(
        head_type,
        epoch_count=settings.answer_epochs,
        batch_size=settings.answer_batch,
        learning_rate=settings.answer_rate,
    )
    inputs = [build_answer_input(post, fields, trainer.usernames_by_id) for post in posts]
    labelled_inputs = list(zip(inputs, Task.ANSWERS.encode_labels(posts), strict=True))
    field_names = ", ".join([*fields, "body"])
    splits = split_folds(posts, settings.answer_folds, settings.seed)[:max_fold_count]
    checkpoints = []
    for fold_number, (train_indices, validation_indices) in enumerate(splits, start=1):
        checkpoints += trainer.finetune_network(
            f"The {head_type.upper()} head on {field_names}, fold {fold_number}",
            config,
            train_inputs=[labelled_inputs[index] for index in train_indices],
            validation_inputs=[labelled_inputs[index] for index in validation_indices],
            checkpoint_count=settings.kept,
        )
    return checkpoints


def _predict_per_checkpoint(
    trainer: OrcaTrainer,
    checkpoints: Sequence[ModelCheckpoint],
    posts: Sequence[Post],
    fields: Collection[str],
) -> NDArray[np.float64]:
    """Return probabilities of shape (checkpoints, posts, labels)."""
    inputs = [build_answer_input(post, fields, trainer.usernames_by_id) for post in posts]
    return np.stack([checkpoint.predict_probabilities(inputs) for checkpoint in checkpoints])


# The training function of each `--system`.
SYSTEMS: dict[str, Callable[[OrcaTrainer, Sequence[Post]], Predictor]] = {
    **{head_type: partial(train_bagged_head, head_type=head_type) for head_type in HEAD_TYPES},
    "vote": train_vote_ensemble,
    "orca": train_distribution_ensemble,
    **{
        "+".join(["body", *fields]): partial(train_field_ablation, fields=fields)
        for fields in ABLATION_FIELD_SETS
    },
}
