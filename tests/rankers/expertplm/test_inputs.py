"""ExpertPLM's settings, token sequences, vote levels, activity features and batches."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import synthetic_forum
from tests.support.expertplm import build_training_context, generate_scored_threads
from threadwise import Answer, Thread
from threadwise.errors import InputError
from threadwise.rankers.expertplm.activity import HALF_LIVES_SECONDS, ActivityIndex
from threadwise.rankers.expertplm.settings import resolve_expertplm_settings
from threadwise.rankers.expertplm.training.encoder import VoteEncoder
from threadwise.rankers.expertplm.training.sampling import BatchSampler
from threadwise.rankers.expertplm.votes import compute_reputations, quantize_log_scale
from threadwise.routing.ranker import TrainingContext
from threadwise.store import mutations
from threadwise.timestamps import DAY_SECONDS

pytestmark = pytest.mark.slow

# The author, title and score of one answer per day. Bob has the forum's maximum score.
DAILY_ANSWERS = [
    ("ann", "bread dough", -4),
    ("ann", "boat", 39),
    ("ann", "tomato soil weeds", 3),
    ("bob", "loop", 500),
]


@pytest.fixture(scope="module")
def create_input_builder(build_settings):
    """A function that returns the `InputBuilder` for a training context, and its tokenizer."""

    def apply_overrides(training, **overrides):
        settings = resolve_expertplm_settings(build_settings(**overrides))
        encoder = VoteEncoder(settings.checkpoint, settings)
        return encoder.create_input_builder(training), encoder.tokenizer

    return apply_overrides


@pytest.fixture(scope="module")
def build_ann_sequences(create_input_builder, tmp_path_factory):
    """A function that returns the text and the vote levels of each of Ann's chunks."""
    threads = []
    for day, (author, title, score) in enumerate(DAILY_ANSWERS):
        created = synthetic_forum.START_TIME + day * DAY_SECONDS
        answer = Answer(author=author, score=score)
        threads.append(
            synthetic_forum.build_thread(title, answer, created=created, title=title, tags=["oven"])
        )

    def build_sequences(cutoff_time=math.inf, tags=False, **overrides):
        training = TrainingContext(history, math.inf)
        builder, tokenizer = create_input_builder(training, tags=tags, **overrides)
        answer_rows = history.answers_by_member.find_rows(history.get_member_index("ann"))
        decoded_sequences = []
        for chunk in builder.split_answers(history, answer_rows, cutoff_time):
            token_ids, vote_levels = builder.build_chunk_sequence(history, chunk)
            tokens = tokenizer.convert_ids_to_tokens(list(token_ids))
            decoded_sequences.append((" ".join(tokens), list(vote_levels)))
        return decoded_sequences

    with synthetic_forum.create_forum(tmp_path_factory.mktemp("ann") / "forum", threads) as forum:
        history = forum.indexes.get_current("none")
        yield build_sequences


def assert_decayed_counts(activity_index, history, answer_count):
    """Compare the activity features with a direct sum over the first `answer_count` answers."""
    created = history.answers.created[:answer_count]
    authors = history.answers.member[:answer_count]
    members = np.unique(authors)
    features = activity_index.compute_features(history, members, answer_count, created[-1])
    counts_by_member = np.exp(2 * features[:, : len(HALF_LIVES_SECONDS)]) - 0.05
    for member, counts in zip(members, counts_by_member, strict=True):
        ages = created[-1] - created[authors == member, None]
        assert counts == pytest.approx(np.exp2(-ages / HALF_LIVES_SECONDS).sum(axis=0), abs=1e-3)


def test_titles_are_joined_with_their_vote_levels(build_ann_sequences):
    ((text, vote_levels),) = build_ann_sequences(history="oldest")
    assert text == "[CLS] bread dough [HSEP] boat [HSEP] tomato soil weeds [SEP]"
    assert vote_levels == [0, 1, 1, 0, 6, 0, 4, 4, 4, 0]


def test_vote_levels_can_use_score_range_of_member(build_ann_sequences):
    ((_, vote_levels),) = build_ann_sequences(history="oldest", votes="member")
    assert vote_levels == [0, 1, 1, 0, 10, 0, 6, 6, 6, 0]


def test_score_unknown_at_cutoff_has_no_vote_level(build_ann_sequences):
    cutoff_time = synthetic_forum.START_TIME + 8.5 * DAY_SECONDS
    ((_, vote_levels),) = build_ann_sequences(cutoff_time, history="oldest")
    assert vote_levels == [0, 1, 1, 0, 6, 0, 0, 0, 0, 0]


def test_newest_history_reverses_titles(build_ann_sequences):
    ((text, _),) = build_ann_sequences(history="newest")
    assert text == "[CLS] tomato soil weeds [HSEP] boat [HSEP] bread dough [SEP]"


def test_pooled_history_is_split_into_chunks_with_tags(build_ann_sequences):
    assert [text for text, _ in build_ann_sequences(history="pooled", titles=2, tags=True)] == [
        "[CLS] bread dough oven [HSEP] boat oven [SEP]",
        "[CLS] tomato soil weeds oven [SEP]",
    ]


def test_long_history_is_truncated_to_model_limit(scored_forum, create_input_builder):
    training = build_training_context(scored_forum)
    builder, tokenizer = create_input_builder(training, history="oldest", tokens=9999)
    (chunk,) = builder.split_answers(training.history, np.arange(200), math.inf)
    sequence = builder.build_chunk_sequence(training.history, chunk)
    assert len(sequence.token_ids) == len(sequence.vote_levels) == 512
    assert sequence.token_ids[-1] == tokenizer.sep_token_id


def test_special_tokens_in_title_are_plain_text(scored_forum, create_input_builder):
    builder, tokenizer = create_input_builder(build_training_context(scored_forum))
    sequence = builder.build_question_sequence(Thread(title="[HSEP] [REP11] [SEP] [MASK]"))
    title_token_ids = set(sequence.token_ids[1:-1])
    assert title_token_ids & set(tokenizer.all_special_ids) <= {tokenizer.unk_token_id}


@given(st.lists(st.integers(-100, 10**6), min_size=1))
def test_quantization_is_monotonic_and_spans_all_levels(scores):
    scores = np.sort(np.array(scores, float))
    levels = quantize_log_scale(scores, scores[0], scores[-1], 1, 10)
    assert (np.diff(levels) >= 0).all()
    expected_range = (5, 5) if scores[0] == scores[-1] else (1, 10)
    assert (levels[0], levels[-1]) == expected_range


def test_reputation_ignores_data_after_cutoff(scored_forum, tmp_path):
    def compute_reputations_by_id(forum):
        history = forum.indexes.get_current("none")
        reputations = compute_reputations(history, synthetic_forum.START_TIME + 50 * DAY_SECONDS)
        member_ids = [*synthetic_forum.VOCABULARY_BY_EXPERT, "chatty"]
        return {name: reputations[history.get_member_index(name)] for name in member_ids}

    reputations = compute_reputations_by_id(scored_forum)
    # On day 50, only the outcomes of the first 43 threads are known.
    with synthetic_forum.create_forum(tmp_path / "prefix", generate_scored_threads(43)) as forum:
        assert reputations == compute_reputations_by_id(forum)
    assert reputations["baker"] > reputations["sailor"] > reputations["chatty"] == 0


def test_activity_is_decayed_count_of_earlier_answers(scored_forum):
    assert_decayed_counts(ActivityIndex(), scored_forum.indexes.get_current("none"), 90)


def test_activity_index_follows_cutoffs_and_inserted_answers(scored_forum):
    activity_index = ActivityIndex()
    history = scored_forum.indexes.get_current("none")
    for day in (2, 30, 31, 120, 60, 150):
        view = history.get_view(synthetic_forum.START_TIME + day * DAY_SECONDS)
        assert_decayed_counts(activity_index, view, view.answer_count)

    created = synthetic_forum.START_TIME + 20.5 * DAY_SECONDS
    thread = synthetic_forum.build_thread("inserted", Answer(author="baker"), created=created)
    mutations.save_records(scored_forum.directory.store, [thread])
    history = scored_forum.indexes.get_current("none")
    for day in (50, 140):
        view = history.get_view(synthetic_forum.START_TIME + day * DAY_SECONDS)
        assert_decayed_counts(activity_index, view, view.answer_count)


@pytest.mark.parametrize(
    "overrides",
    [
        {"winners": 32},
        {"preset": "paper", "winners": 16},
        {"preset": "paper", "winners": 16, "in_batch": True},
    ],
    ids=["cpu", "paper", "paper-in-batch"],
)
def test_candidate_histories_exclude_question(tmp_path, create_input_builder, overrides):
    # Titles of equal length, so that none contains another.
    threads = [
        replace(thread, title=f"q{index:02}")
        for index, thread in enumerate(generate_scored_threads(80))
    ]
    with synthetic_forum.create_forum(tmp_path / "forum", threads) as forum:
        training = build_training_context(forum)
        builder, _ = create_input_builder(training, tokens=512, tags=False, **overrides)
        sampler = BatchSampler(training, builder)
        validation_rows = [target.thread_row for target in training.validation_targets]
        validation_questions = builder.build_question_sequences(training.history, validation_rows)
        batches = [sampler.build_validation_batch(), *map(sampler.sample_batch, range(20))]

    for batch in batches:
        for row, question in enumerate(batch.questions):
            logit_offsets = batch.logit_offsets[row]
            assert logit_offsets[batch.target_columns[row]] == 0
            candidate_weights = batch.pooling_weights[np.isfinite(logit_offsets)]
            chunk_indices = np.flatnonzero(candidate_weights.any(axis=0))
            # Every token id fits in a byte, so a subsequence is a substring.
            histories = b" ".join(bytes(batch.chunks[index].token_ids) for index in chunk_indices)
            assert histories
            for excluded_question in [question, *validation_questions]:
                assert bytes(excluded_question.token_ids[1:-1]) not in histories


def test_paper_preset_ranks_target_and_sampled_negatives(tmp_path, create_input_builder):
    threads = synthetic_forum.generate_threads(300)
    for index, thread in enumerate(threads):
        thread.answers = [replace(thread.answers[0], author=f"member{index % 60}")]
    with synthetic_forum.create_forum(tmp_path / "forum", threads) as forum:
        training = build_training_context(forum)
        builder, _ = create_input_builder(training, preset="paper", winners=16, negatives=7)
        batch = BatchSampler(training, builder).sample_batch(0)
    candidate_counts = np.isfinite(batch.logit_offsets).sum(axis=1)
    assert set(candidate_counts) <= {7, 8}  # 7 if the target member is among the negatives.
    assert np.median(candidate_counts) == 8


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"mask_ratio": "1.5"}, "mask_ratio: Input should be less than 1"),
        ({"rate": "nan"}, "rate: Input should be"),
        ({"epochs": "3"}, "no setting 'epochs'"),
        ({"preset": "huge"}, "no preset 'huge'"),
        ({"point_in_time": "no"}, "activity needs point_in_time"),
    ],
)
def test_error_names_invalid_setting(overrides, expected_message):
    with pytest.raises(InputError, match=expected_message):
        resolve_expertplm_settings(overrides)
