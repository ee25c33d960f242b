"""The Review page while another connection holds the write lock."""

from dataclasses import replace

import pytest

from tests.support.web import add_disputed_thread, wait_until
from threadwise import Answer, Thread
from threadwise.store import mutations
from threadwise.web.pages import review

pytestmark = pytest.mark.slow

DISPUTED_ANSWER_INPUT = 'name="answer" value="gus"'
RUNNING_NOTICE = "Running since"


@pytest.fixture(autouse=True)
def short_job_wait(monkeypatch):
    monkeypatch.setattr(review, "JOB_WAIT_TIMEOUT_SECONDS", 0.5)


def test_saved_queue_is_served_while_update_waits_for_write_lock(forum, client):
    add_disputed_thread(forum)
    forum.review()
    # The first update runs in a subprocess, and the second in a thread.
    for title in ["Which saddle fits a tandem?", "Which pump fits a Presta valve?"]:
        forum.posts.add_thread(Thread(title=title, answers=[Answer(body="Any of them will do.")]))
        with forum.directory.store.begin_write():
            html = client.get("/review", timeout=10).text
        assert DISPUTED_ANSWER_INPUT in html
        assert RUNNING_NOTICE in html
        assert "1 thread still to check" in html
        wait_until(lambda: "The list is incomplete" not in client.get("/review").text)
        assert forum.checking.count_unreviewed_threads() == 0


def test_saved_queue_omits_evidence_that_changed_before_any_purge(forum, client):
    add_disputed_thread(forum)
    disputed_thread = forum.posts.get_thread("rack")
    evidence_answers = []
    for answer in disputed_thread.answers:
        if answer.id != "gus":
            forum.posts.remove_answer("rack", answer.id)
            evidence_answers.append(replace(answer, id=f"other-{answer.id}", thread="other"))
    forum.posts.add_thread(replace(disputed_thread, id="other", answers=evidence_answers))
    [verdict] = forum.review()
    assert {verdict.thread, verdict.evidence[0].thread} == {"rack", "other"}

    mutations.remove_thread(forum.directory.store, verdict.evidence[0].thread)
    with forum.directory.store.begin_write():
        response = client.get("/review", timeout=10)
    assert response.status_code == 200
    assert "maximum load" not in response.text
