"""Subtask A, question classification: the paper's system and the three others of its Table 2."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import AdaBoostClassifier
from sklearn.utils.class_weight import compute_sample_weight

from threadwise.checking.folds import split_folds
from threadwise.checking.tasks import Post, Task
from threadwise.experiments.orca.checkpoints import TrainingConfig
from threadwise.experiments.orca.inputs import (
    Segments,
    build_body_input,
    build_subject_body_input,
    build_subject_input,
    clean_text,
)
from threadwise.experiments.orca.trainer import OrcaTrainer, Predictor

InputBuilder = Callable[[Post], Segments]

# The paper's system has one encoder for each of these fields.
INPUT_BUILDERS: dict[str, InputBuilder] = {"subject": build_subject_input, "body": build_body_input}


def train_text_cnn(trainer: OrcaTrainer, posts: Sequence[Post]) -> Predictor:
    """Train the Text-CNN baseline on the subject and body."""
    settings = trainer.settings
    config = trainer.create_config(
        "cnn",
        epoch_count=settings.cnn_epochs,
        batch_size=settings.question_batch,
        learning_rate=settings.head_rate,
        domain_pretraining=False,
    )
    return _train_predictor(trainer, "Text-CNN", config, build_subject_body_input, posts)


def train_single_encoder(
    trainer: OrcaTrainer, posts: Sequence[Post], *, domain_pretraining: bool
) -> Predictor:
    """Fine-tune one encoder on the subject and body as a pair."""
    stage = f"One encoder, {'with' if domain_pretraining else 'without'} further pre-training"
    config = _create_encoder_config(trainer, domain_pretraining=domain_pretraining)
    return _train_predictor(trainer, stage, config, build_subject_body_input, posts)


def train_stacked_ensemble(
    trainer: OrcaTrainer, posts: Sequence[Post], *, balance_classes: bool = False
) -> Predictor:
    """Train AdaBoost on the probabilities of a subject and a body encoder, and the body length.

    `balance_classes` is not in the paper. It weights the classes equally, for forums whose class
    distribution differs from that of the training labels.
    """
    settings = trainer.settings
    config = _create_encoder_config(trainer, domain_pretraining=True)
    features = _build_features(_predict_out_of_fold(trainer, config, posts), posts)
    labels = Task.QUESTIONS.encode_labels(posts)
    sample_weights = compute_sample_weight("balanced", labels) if balance_classes else None
    booster = AdaBoostClassifier(n_estimators=settings.estimators, random_state=settings.seed)
    booster.fit(features, labels, sample_weights)
    encoder_predictors = [
        _train_predictor(trainer, f"The {field} encoder", config, build_input, posts)
        for field, build_input in INPUT_BUILDERS.items()
    ]

    def predict_probabilities(new_posts: Sequence[Post]) -> NDArray[np.float64]:
        encoder_probabilities = [predict(new_posts) for predict in encoder_predictors]
        new_features = _build_features(encoder_probabilities, new_posts)
        probabilities: NDArray[np.float64] = booster.predict_proba(new_features)
        return probabilities

    return predict_probabilities


def _predict_out_of_fold(
    trainer: OrcaTrainer, config: TrainingConfig, posts: Sequence[Post]
) -> list[NDArray[np.float64]]:
    """Return each encoder's cross-validated probabilities, of shape (posts, labels).

    AdaBoost is fitted on these because the encoders are overconfident on their training data.
    """
    settings = trainer.settings
    shape = (len(posts), len(Task.QUESTIONS.labels))
    probabilities_by_field = {field: np.empty(shape) for field in INPUT_BUILDERS}
    splits = split_folds(posts, settings.question_folds, settings.seed)
    for fold_number, (train_indices, validation_indices) in enumerate(splits, start=1):
        train_posts = [posts[index] for index in train_indices]
        validation_posts = [posts[index] for index in validation_indices]
        for field, build_input in INPUT_BUILDERS.items():
            stage = f"The {field} encoder, fold {fold_number}"
            predict = _train_predictor(trainer, stage, config, build_input, train_posts)
            probabilities_by_field[field][validation_indices] = predict(validation_posts)
    return list(probabilities_by_field.values())


def _build_features(
    encoder_probabilities: list[NDArray[np.float64]], posts: Sequence[Post]
) -> NDArray[np.float64]:
    """Concatenate the probabilities and the body's word count (the paper's equation 1)."""
    word_counts = [len(clean_text(post.thread.body).split()) for post in posts]
    return np.column_stack([*encoder_probabilities, word_counts])


def _create_encoder_config(trainer: OrcaTrainer, *, domain_pretraining: bool) -> TrainingConfig:
    settings = trainer.settings
    return trainer.create_config(
        "cls",
        epoch_count=settings.question_epochs,
        batch_size=settings.question_batch,
        learning_rate=settings.question_rate,
        domain_pretraining=domain_pretraining,
    )


def _train_predictor(
    trainer: OrcaTrainer,
    stage: str,
    config: TrainingConfig,
    build_input: InputBuilder,
    posts: Sequence[Post],
) -> Predictor:
    """Fine-tune one network on all of `posts`, and predict with its last epoch."""
    inputs = [build_input(post) for post in posts]
    labelled_inputs = list(zip(inputs, Task.QUESTIONS.encode_labels(posts), strict=True))
    [checkpoint] = trainer.finetune_network(stage, config, labelled_inputs)

    def predict_probabilities(new_posts: Sequence[Post]) -> NDArray[np.float64]:
        return checkpoint.predict_probabilities([build_input(post) for post in new_posts])

    return predict_probabilities


# The training function of each `--system`.
SYSTEMS: dict[str, Callable[[OrcaTrainer, Sequence[Post]], Predictor]] = {
    "text-cnn": train_text_cnn,
    "encoder": partial(train_single_encoder, domain_pretraining=False),
    "pretrained": partial(train_single_encoder, domain_pretraining=True),
    "orca": train_stacked_ensemble,
    "orca-balanced": partial(train_stacked_ensemble, balance_classes=True),
}
