"""Askers and unavailable members are never suggested, however they are identified."""

from datetime import date

import pytest

from tests.support import synthetic_forum
from tests.support.suggestions import get_member_ids
from threadwise import Member, Thread, ThreadwiseError
from threadwise.store import mutations


@pytest.fixture
def forum(tmp_path):
    """A forum in which the bread expert has the id 4 and the name Émile."""
    threads = synthetic_forum.generate_threads(40)
    for thread in threads:
        if thread.answers[0].author == "baker":
            thread.answers[0].author = "4"
    with synthetic_forum.create_forum(
        tmp_path / "forum", [*threads, Member(id="4", name="Émile")]
    ) as forum:
        forum.train(encoder="none")
        yield forum


@pytest.mark.parametrize("preferences", [{"opted_out": True}, {"away_from": date(2020, 1, 1)}])
def test_unavailable_candidate_is_last_with_zero_probability(forum, preferences):
    question = Thread(title="bread dough yeast", candidates=["4", "sailor", "unknown"])
    assert get_member_ids(forum.routing.route_thread(question))[0] == "4"
    forum.members.update_preferences("4", **preferences)
    for suggestions in [forum.routing.route_thread(question), *forum.route_threads([question])]:
        last = suggestions.experts[-1]
        assert (last.user, last.probability, last.reasons) == ("4", 0, [])
        assert not suggestions.good_match


def test_asker_is_excluded_in_any_spelling(forum):
    expected = forum.route("bread dough", asker="4")
    assert get_member_ids(forum.route("bread dough"))[0] == "4"
    assert "4" not in get_member_ids(expected)
    for asker in [4, 4.0, " 4 ", "4.0", "id:4", "Émile", "@émile", "E\u0301MILE", "name:Émile"]:
        assert forum.route("bread dough", asker=asker) == expected, asker
        assert forum.routing.route_thread(Thread(title="bread dough", author=asker)) == expected, (
            asker
        )
    assert "sailor" not in get_member_ids(forum.route("anchor", asker="@Sailor"))


def test_all_members_with_the_authors_name_are_excluded(forum):
    mutations.save_records(forum.directory.store, [Member(id="sailor", name="Émile")])
    suggestions = forum.routing.route_thread(Thread(title="bread anchor", author="Émile"))
    assert set(get_member_ids(suggestions)) == {"coder", "gardener", "chatty"}


def test_reference_that_is_an_id_and_another_name_is_ambiguous(forum, cli):
    mutations.save_records(forum.directory.store, [Member(id="sailor", name="4")])
    with pytest.raises(ThreadwiseError, match=r"ambiguous.*id:4, id:sailor"):
        forum.route("bread", asker="4")
    for reference, expected_id in {"id:4": "4", 4: "4", "name:4": "sailor", "@4": "sailor"}.items():
        assert forum.members.resolve_member(reference) == expected_id
    status = forum.status()
    assert "ambiguous" in cli("forget", "4", status=1).stderr
    assert forum.status() == status
    assert "Forgot member sailor" in cli("forget", "name:4").stdout


@pytest.mark.parametrize("reference", ["*", "?mile", "[É]mile", "", "x" * 60_000], ids=range(5))
def test_member_reference_is_not_a_pattern(forum, reference):
    with pytest.raises(ThreadwiseError, match="has no member"):
        forum.members.resolve_member(reference)
