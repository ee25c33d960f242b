"""The adapter that makes a `RankingNetwork` a ranker."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from threadwise.errors import InputError
from threadwise.neural.hardware import get_accelerator
from threadwise.rankers.published.base import MRR_DECIMAL_COUNT, PublishedRanker
from threadwise.rankers.published.inputs import (
    HISTORY_LENGTH,
    MAX_BODY_TOKEN_COUNT,
    MAX_TAG_COUNT,
    MAX_TITLE_TOKEN_COUNT,
    QuestionBatch,
    build_member_batch,
)
from threadwise.rankers.published.layers import PADDING_ID
from threadwise.rankers.published.network import (
    InputShape,
    NetworkSettings,
    RankingNetwork,
    TrainingData,
)
from threadwise.rankers.published.trainer import BaselineTrainer
from threadwise.rankers.published.vocabulary import HashedVocabulary, tokenize_texts
from threadwise.records import Thread
from threadwise.routing.arrays import Floats, Indices, NamedArrays
from threadwise.routing.case import Case
from threadwise.routing.history_view import HistoryView
from threadwise.routing.ranker import TrainingContext

NETWORK_PREFIX = "network."
MEMBER_BATCH_SIZE = 1024


class NeuralRanker(PublishedRanker[NetworkSettings]):
    """Trains and runs an instance of `network_class`.

    Stored arrays:
        members, askers, tags: The digests of three `HashedVocabulary` objects.
        shape: The fields of `InputShape`.
        network.*: The state dictionary of the network.
    """

    settings_class = NetworkSettings
    network_class: type[RankingNetwork]

    def fit_arrays(self, training: TrainingContext, threads: Sequence[Thread]) -> dict[str, Any]:
        if self.network_class.uses_sentence_embeddings and training.history.encoder is None:
            raise InputError(f"{self.name} requires a sentence encoder. Remove --encoder none.")
        self.arrays = _build_vocabulary_arrays(training, threads)
        data = self._build_training_data(training)
        shape = InputShape(
            token_count=self.tokenizer.get_vocab_size(),
            tag_count=len(self.get_vocabulary("tags")),
            member_count=len(self.get_vocabulary("members")),
            asker_count=len(self.get_vocabulary("askers")),
            sentence_dimension=data.questions.sentence_embeddings.shape[1],
            has_bodies=any(thread.title and thread.body for thread in threads),
        )

        torch.manual_seed(training.seed)
        network = self.network_class(shape, self.settings)
        trainer = BaselineTrainer(network, self.settings, data)
        if not trainer.training_windows or not trainer.validation_batches:
            raise self.make_insufficient_data_error()
        network.prepare_training(data)
        result = trainer.train_network(self.name)

        self.arrays["shape"] = np.array(shape)
        for name, tensor in network.state_dict().items():
            self.arrays[NETWORK_PREFIX + name] = tensor.cpu().numpy()
        epoch_count = result.steps * get_accelerator().num_processes / len(trainer.training_windows)
        return {
            "steps_run": result.steps,
            "best_step": result.best_step,
            "passes": round(epoch_count, 1),
            "stopped": result.stopped,
            "validation_mrr": [round(mrr, MRR_DECIMAL_COUNT) for mrr in result.scores],
        }

    def build_model(self) -> None:
        self.input_shape = InputShape(*self.arrays["shape"].tolist())
        self.network = self.network_class(self.input_shape, self.settings).eval()
        state_dict = {
            name: torch.tensor(self.arrays[NETWORK_PREFIX + name])
            for name in self.network.state_dict()
        }
        self.network.load_state_dict(state_dict)

    @torch.inference_mode()
    def encode_posts(self, history: HistoryView, rows: Indices) -> Floats:
        if not self.network.uses_histories:
            return np.empty((len(rows), 0))
        return self.network.encode_history(self._read_questions(history, rows)).numpy()

    @torch.inference_mode()
    def compute_scores(self, case: Case, members: Indices) -> Floats:
        query = self._encode_query(case)
        if self.network.uses_histories:
            return self._score_in_batches(case, query, members)
        # The score then depends on the vocabulary row alone, which all unknown members share.
        _, unique_indices, inverse_indices = np.unique(
            self.member_rows[members], return_index=True, return_inverse=True
        )
        return self._score_in_batches(case, query, members[unique_indices])[inverse_indices]

    def _build_training_data(self, training: TrainingContext) -> TrainingData:
        history = training.history
        thread_rows = np.arange(training.validation_targets[-1].thread_row + 1)
        questions = self._read_questions(history, thread_rows)
        return TrainingData(
            training=training,
            tokenizer=self.tokenizer,
            questions=questions.move_to(get_accelerator().device),
            member_rows=self.get_vocabulary("members").find_rows(history.member_ids),
        )

    def _encode_query(self, case: Case) -> Tensor:
        sentence_embeddings = np.zeros((1, self.input_shape.sentence_dimension), np.float32)
        if self.network.uses_sentence_embeddings:
            embedding = case.history.embed_question(case.thread)
            if embedding is not None:
                sentence_embeddings[0] = embedding.values * embedding.scale
        timestamps = np.array([case.query_time])
        question = self._build_question_batch([case.thread], timestamps, sentence_embeddings)
        return self.network.encode_query(question)

    def _score_in_batches(self, case: Case, query: Tensor, members: Indices) -> Floats:
        """Score `members` in order of history length, which minimizes padding."""
        answer_counts = case.history.answers_by_member.count_rows(members)
        order = np.argsort(-np.minimum(answer_counts, HISTORY_LENGTH), kind="stable")
        thread_embeddings = torch.from_numpy(self.post_embeddings)
        scores = np.empty(len(members))
        for start in range(0, len(order), MEMBER_BATCH_SIZE):
            indices = order[start : start + MEMBER_BATCH_SIZE]
            member_rows = torch.from_numpy(self.member_rows[members[indices]])
            member_batch = build_member_batch(
                case.history, case.answer_count, members[indices], member_rows, thread_embeddings
            )
            scores[indices] = self.network(query, member_batch)[0].numpy()
        return scores

    def _read_questions(self, history: HistoryView, thread_rows: Indices) -> QuestionBatch:
        sentence_embeddings: Floats = np.empty((len(thread_rows), 0))
        if self.network_class.uses_sentence_embeddings:
            sentence_embeddings = history.get_embeddings(thread_rows)
        threads = history.read_threads(thread_rows)
        timestamps = history.threads.created[thread_rows]
        return self._build_question_batch(threads, timestamps, sentence_embeddings)

    def _build_question_batch(
        self, threads: Sequence[Thread], timestamps: Floats, sentence_embeddings: Floats
    ) -> QuestionBatch:
        titles = [thread.title or thread.body for thread in threads]
        bodies = [thread.body for thread in threads]
        tag_vocabulary = self.get_vocabulary("tags")
        tag_ids = [tag_vocabulary.find_rows(_list_tags(thread)).tolist() for thread in threads]
        asker_rows = self.get_vocabulary("askers").find_rows([thread.author for thread in threads])
        return QuestionBatch(
            title_ids=_pad_sequences(tokenize_texts(self.tokenizer, titles), MAX_TITLE_TOKEN_COUNT),
            body_ids=_pad_sequences(tokenize_texts(self.tokenizer, bodies), MAX_BODY_TOKEN_COUNT),
            tag_ids=_pad_sequences(tag_ids, MAX_TAG_COUNT),
            asker_rows=torch.from_numpy(asker_rows),
            timestamps=torch.tensor(timestamps, dtype=torch.int64),
            sentence_embeddings=torch.tensor(sentence_embeddings, dtype=torch.float32),
        )


def _build_vocabulary_arrays(training: TrainingContext, threads: Sequence[Thread]) -> NamedArrays:
    member_ids = training.history.member_ids
    answerer_ids = (
        member_ids[member] for target in training.targets for member in target.answerers
    )
    asker_ids = (thread.author for thread in threads)
    tags = (tag for thread in threads for tag in _list_tags(thread))
    return {
        "members": HashedVocabulary.from_names(answerer_ids).digests,
        "askers": HashedVocabulary.from_names(asker_ids).digests,
        "tags": HashedVocabulary.from_names(tags).digests,
    }


def _list_tags(thread: Thread) -> list[str]:
    """Return the case-folded tags of `thread`, followed by its category."""
    return [tag.casefold() for tag in [*thread.tags, thread.category] if tag]


def _pad_sequences(sequences: Sequence[Sequence[int]], length: int) -> Tensor:
    """Pad or truncate each of `sequences`, and return a tensor with shape (sequences, `length`)."""
    padded = np.full((len(sequences), length), PADDING_ID, np.int64)
    for index, sequence in enumerate(sequences):
        padded[index, : len(sequence)] = sequence[:length]
    return torch.from_numpy(padded)
