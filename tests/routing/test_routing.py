"""Routing and training through `Forum`."""

import random

import pytest

from tests.support import synthetic_forum
from tests.support.suggestions import get_member_ids, list_cited_answers
from threadwise import Answer, Forum, Member, Thread, ThreadwiseError
from threadwise.sample import SAMPLE_PATH
from threadwise.store import mutations
from threadwise.timestamps import DAY_SECONDS, HOUR_SECONDS


def test_reasons_cite_the_members_own_answers(forum):
    suggestions = forum.route("sourdough loaf with a pale crust", tags=["Bread"])
    expert = suggestions.experts[0]
    citations = [reason for reason in expert.reasons if reason.kind == "answer"]
    assert expert.user == "baker"
    assert len(citations) == 3
    assert suggestions.good_match
    for reason in citations:
        thread = forum.posts.get_thread(reason.thread)
        assert (reason.title, reason.url, reason.accepted) == (thread.title, thread.url, True)
        assert thread.answers[0].author == "baker"
    answer_count = sum(
        thread.answers[0].author == "baker" for thread in synthetic_forum.generate_threads()
    )
    assert [reason.text for reason in expert.reasons[3:5]] == [
        f"Answers in Bread ({answer_count})",
        f"{answer_count} answers in all, {answer_count} accepted",
    ]


def test_untagged_question_uses_the_tags_of_similar_questions(forum):
    reasons = forum.route("sourdough loaf with a pale crust").experts[0].reasons
    assert [reason.tags for reason in reasons if reason.kind == "tags"] == [["bread"]]


def test_off_topic_question_has_no_good_match(forum):
    suggestions = forum.route("Who won the 1966 presidential election in Bolivia?")
    assert not suggestions.good_match
    assert not list_cited_answers(suggestions)


def test_one_shared_word_is_no_lexical_match(tmp_path):
    with Forum(tmp_path) as forum:
        forum.import_(SAMPLE_PATH)
        forum.train(encoder="none")
        suggestions = forum.route("How long should I boil rice before serving?")
        assert forum.route("Why do my disc brakes squeal?").good_match
    assert not suggestions.good_match
    assert not list_cited_answers(suggestions)


def test_asker_bots_and_deleted_members_are_not_suggested(lexical_forum):
    authorless_answer = Answer(
        id="orphan", thread="q1", created=synthetic_forum.START_TIME + 159 * DAY_SECONDS
    )
    mutations.save_records(
        lexical_forum.directory.store, [Member(id="chatty", bot=True), authorless_answer]
    )
    suggestions = lexical_forum.route("bread dough", asker="baker", top=50)
    assert set(get_member_ids(suggestions)) == {"sailor", "gardener", "coder"}


def test_new_answers_affect_routing_without_retraining(forum):
    title = "telescope eyepiece for planets"
    assert "astronomer" not in get_member_ids(forum.route(title, top=50))
    with Forum(forum.path) as writer:
        for day in range(160, 164):
            created = synthetic_forum.START_TIME + day * DAY_SECONDS
            answer = Answer(
                id=f"a{day}", author="astronomer", created=created + HOUR_SECONDS, accepted=True
            )
            thread = Thread(
                id=f"q{day}",
                title=f"which telescope eyepiece shows planet {day}",
                tags=["sky"],
                created=created,
                answers=[answer],
            )
            mutations.save_records(writer.directory.store, [thread])
    assert get_member_ids(forum.route(title, tags=["sky"]))[0] == "astronomer"


def test_member_with_accepted_answers_outranks_equally_active_member(tmp_path):
    rng = random.Random(0)
    threads = synthetic_forum.generate_threads(300)
    for thread in threads:
        authors = rng.sample(["accepted", "rejected"], 2)
        thread.answers = [
            Answer(
                id=f"{thread.id}-{author}",
                author=author,
                created=thread.created + hours * HOUR_SECONDS,
                accepted=author == "accepted",
            )
            for hours, author in enumerate(authors, start=1)
        ]
    with synthetic_forum.create_forum(tmp_path, threads) as forum:
        forum.train(encoder="none")
        first, second = forum.route("bread dough").experts
    assert first.user == "accepted"
    assert first.probability > 3 * second.probability


@pytest.mark.parametrize("encoder_name", [None, "none"])
@pytest.mark.parametrize("has_acceptances", [True, False])
def test_training_on_fifty_questions_finds_each_expert(tmp_path, encoder_name, has_acceptances):
    with synthetic_forum.create_forum(
        tmp_path, synthetic_forum.generate_threads(50, accepted=has_acceptances)
    ) as forum:
        forum.train(encoder=encoder_name)
        for expert_id, topic_words in synthetic_forum.VOCABULARY_BY_EXPERT.items():
            suggestions = forum.route(topic_words)
            assert get_member_ids(suggestions)[0] == expert_id
    assert "unreliable below 200 answered questions" in suggestions.basis
    assert ("Few or none have an accepted answer" in suggestions.basis) == (not has_acceptances)
    assert ("words only" in suggestions.basis) == (encoder_name == "none")


def test_untrained_forum_routes_with_the_prior(tmp_path):
    with synthetic_forum.create_forum(tmp_path, synthetic_forum.generate_threads(50)) as forum:
        suggestions = forum.route("anchor and rudder")
    assert get_member_ids(suggestions)[0] == "sailor"
    assert "Not trained" in suggestions.basis


def test_training_requires_one_answered_question(tmp_path):
    with synthetic_forum.create_forum(
        tmp_path, [Thread(id="q", title="alone", created=synthetic_forum.START_TIME)]
    ) as forum:
        assert forum.route("anyone?").experts == []
        with pytest.raises(ThreadwiseError, match="nothing to learn from"):
            forum.train()
        answer = Answer(
            id="a", thread="q", author="only", created=synthetic_forum.START_TIME + HOUR_SECONDS
        )
        mutations.save_records(forum.directory.store, [answer])
        forum.train()
        assert get_member_ids(forum.route("anyone?")) == ["only"]


def test_similar_returns_solved_questions_on_the_same_topic(forum):
    results = forum.routing.find_similar_threads(
        Thread(title="compost for a tomato seedling"), top=3, solved_only=True
    )
    authors = [forum.posts.get_thread(result.thread).answers[0].author for result in results]
    assert authors == ["gardener"] * 3


def test_new_model_is_used_at_once_and_can_be_rolled_back(forum):
    expected = forum.route("bread")
    with Forum(forum.path) as trainer:
        trainer.train(encoder="none")
    assert "words only" in forum.route("bread").basis
    assert forum.train()["encoder"] == "none"
    forum.models.roll_back()
    forum.models.roll_back()
    assert forum.route("bread") == expected


def test_basis_names_the_ranker_and_reports_later_training_data(lexical_forum):
    forum = lexical_forum
    assert "`threadwise train --ranker bm25`" in forum.route("bread", ranker="bm25").basis
    assert "later posts" not in forum.route("bread").basis
    assert "later posts" in forum.routing.route_thread(forum.posts.get_thread("q50")).basis


def test_batch_routing_equals_single_routing(forum):
    questions = [
        Thread(title="pale sourdough crust"),
        Thread(id="blank"),
        Thread(title="bread", tags=["Bread"]),
    ]
    first, blank, last = forum.route_threads(iter(questions))
    assert [first, last] == [forum.routing.route_thread(question) for question in questions[::2]]
    assert (blank.id, blank.experts) == ("blank", [])
    assert list(forum.route_threads([])) == []
