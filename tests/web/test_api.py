"""The JSON API's behaviour on valid and invalid requests."""

import json

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.community_forum import LATEST_POST_TIME
from tests.support.web import BRAKES_QUESTION, route_question
from threadwise.store import mutations, posts
from threadwise.timestamps import format_timestamp
from threadwise.web.schemas import MAX_BATCH_SIZE, MAX_BODY_LENGTH, MAX_REQUEST_BYTES

JSON_HEADERS = {"content-type": "application/json"}
# Pairs of an invalid body and the field that the error must name.
INVALID_BODIES_BY_ENDPOINT = {
    "POST /api/route": [
        ({}, "title"),
        ({"title": "\ud800"}, "title"),
        (BRAKES_QUESTION | {"top": 0}, "top"),
        (BRAKES_QUESTION | {"ranker": "../x"}, "ranker"),
        (BRAKES_QUESTION | {"body": "x" * (MAX_BODY_LENGTH + 1)}, "body"),
        (BRAKES_QUESTION | {"created": "0001-01-01T00:00+09:00"}, "created"),
    ],
    "POST /api/route/batch": [
        ({"threads": [BRAKES_QUESTION] * (MAX_BATCH_SIZE + 1)}, "threads"),
        ({"threads": [BRAKES_QUESTION, {"tags": "x"}]}, "threads.1.tags"),
        ({"threads": [BRAKES_QUESTION, {}]}, "threads.1.title"),
    ],
    "POST /api/threads": [
        (BRAKES_QUESTION | {"url": "javascript:alert(1)"}, "url"),
        (BRAKES_QUESTION | {"created": "2190-01-01"}, "created"),
        (BRAKES_QUESTION | {"id": "a\0b"}, "id"),
        (BRAKES_QUESTION | {"answers": [{"accepted": True}] * 2}, "answers"),
        (
            BRAKES_QUESTION
            | {"created": format_timestamp(LATEST_POST_TIME), "answers": [{"score": 2**63}]},
            "answers.0.score",
        ),
    ],
    "PATCH /api/threads/t300": [({"title": None}, "title"), ({"titel": "Typo"}, "titel")],
    "PATCH /api/members/ada/preferences": [({"opt_out": True}, "opt_out")],
    "PATCH /api/policy": [({"newcomer_share": float("nan")}, "newcomer_share")],
}


def test_api_matches_cli_and_sees_its_changes(client, cli):
    api_result = client.post("/api/route", json=BRAKES_QUESTION).json()
    cli_output = cli("route", BRAKES_QUESTION["title"], "--tag", "brakes", "--json").stdout
    assert api_result["experts"] == json.loads(cli_output)["experts"]
    cli("member", "ada", "--opt-out")
    assert route_question(client)[0] == "abe"


def test_route_batch_accepts_stored_ids_askers_and_candidates(client):
    questions = [
        {"id": "open0", "top": 1},
        BRAKES_QUESTION | {"asker": "ada", "top": 1},
        BRAKES_QUESTION | {"candidates": [7, "gil"]},
    ]
    results = client.post("/api/route/batch", json={"threads": questions}).json()
    rankings = [[expert["user"] for expert in result["experts"]] for result in results]
    assert rankings == [["ada"], ["abe"], ["gil", "7"]]


def test_classify_and_check_batches_match_single_requests(client):
    question = {"title": "What is the legal minimum age for riding an electric bicycle?"}
    classification = client.post("/api/classify", json=question).json()
    assert classification["label"] == "factual"
    batch_response = client.post("/api/classify/batch", json={"threads": [question]})
    assert batch_response.json() == [classification]

    verdicts = client.post("/api/check", json={"id": "t300"}).json()
    assert [verdict["id"] for verdict in verdicts] == ["t300-abe", "t300-ada"]
    batch_response = client.post("/api/check/batch", json={"threads": [{"id": "t300"}, question]})
    assert batch_response.json() == [verdicts, []]


def test_added_and_deleted_answers_affect_next_ranking(client):
    question = {"title": "dynamo headlamp flickers", "tags": ["lights"], "top": 20}
    assert "lux" not in route_question(client, question)
    thread = question | {"id": "a/b", "author": "x"}
    assert client.post("/api/threads", json=thread).status_code == 201
    answer = {"id": "1", "author": "lux"}
    assert client.post("/api/threads/a%2Fb/answers", json=answer).status_code == 201
    assert "lux" in route_question(client, question)
    assert client.delete("/api/threads/a%2Fb/answers/1").status_code == 204
    assert "lux" not in route_question(client, question)


def test_patch_changes_only_fields_in_body(client):
    original = client.get("/api/threads/t300").json()
    edited = client.patch("/api/threads/t300", json={"title": "New"}).json()
    assert edited == original | {"title": "New"}
    client.patch("/api/threads/t300/answers/t300-ada", json={"accepted": True})
    first_answer, second_answer = original["answers"]
    assert client.get("/api/threads/t300").json()["answers"] == [
        first_answer | {"accepted": False},
        second_answer | {"accepted": True},
    ]
    assert client.delete("/api/threads/t300").status_code == 204
    assert client.get("/api/threads/t300").status_code == 404


def test_duplicate_id_gives_409_and_stores_nothing(client):
    assert client.post("/api/threads", json={"id": "t300", "title": "Other"}).status_code == 409
    answer = {"id": "t300-ada", "body": "New"}
    assert client.post("/api/threads/t300/answers", json=answer).status_code == 409
    thread = {"id": "new", "title": "Duplicate answer ids", "answers": [{"id": "1"}, {"id": "1"}]}
    assert client.post("/api/threads", json=thread).status_code == 409
    assert client.get("/api/threads/new").status_code == 404


def test_saved_member_name_is_searchable(client):
    assert client.put("/api/members/ada", json={"name": "Ada L"}).json()["answers"] == 40
    matches = client.get("/api/members", params={"search": "a l"}).json()
    assert matches == [{"user": "ada", "name": "Ada L", "answers": 40}]
    assert client.get("/api/members", params={"search": "%' OR 1 --"}).json() == []


def test_preference_and_policy_updates_keep_other_settings(client):
    client.patch("/api/members/ada/preferences", json={"weekly_cap": 1})
    response = client.patch("/api/members/ada/preferences", json={"away_from": "2999-01-01"})
    assert response.json() == {
        "opted_out": False,
        "away_from": "2999-01-01",
        "away_until": None,
        "weekly_cap": 1,
    }
    assert client.patch("/api/policy", json={"per_question": 1}).json()["weekly_cap"] == 3


def test_requests_match_preview_and_are_erased_with_member(client):
    client.put("/api/members/ada", json={"name": "Ada L"})
    client.patch("/api/policy", json={"per_question": 1})
    assert len(client.get("/api/waiting").json()) == 8
    preview = client.post("/api/requests/preview", json={"threads": ["open0"]}).json()
    assert client.post("/api/requests", json={"threads": ["open0"]}).json() == preview
    client.post("/api/feedback", json={"thread": "open0", "user": "ada", "verdict": "declined"})
    [request] = client.get("/api/requests").json()
    assert (request["name"], request["outcome"]) == ("Ada L", "declined")

    assert client.delete("/api/members/ada").json()["answers"] == 40
    assert client.get("/api/requests").json() == []
    assert client.post("/api/threads/open0/answers", json={"author": "ada"}).status_code == 409


@pytest.mark.parametrize("endpoint", INVALID_BODIES_BY_ENDPOINT)
def test_invalid_body_gives_422_with_field_name(client, endpoint):
    method, path = endpoint.split()
    for body, field_name in INVALID_BODIES_BY_ENDPOINT[endpoint]:
        response = client.request(method, path, content=json.dumps(body), headers=JSON_HEADERS)
        assert response.status_code == 422
        assert field_name in response.json()["detail"]


def test_oversized_and_malformed_bodies_are_rejected(client):
    def post_content(content):
        return client.post("/api/route", content=content, headers=JSON_HEADERS)

    assert post_content(b" " * (MAX_REQUEST_BYTES + 1)).status_code == 413
    chunked_content = (b" " * 2**20 for _ in range(6))
    assert post_content(chunked_content).status_code == 413
    for malformed_content in (b"[" * 100_000, b"{", b"\xff"):
        assert post_content(malformed_content).status_code in (400, 422)


def test_empty_forum_is_served(forum, client):
    for thread in list(posts.iterate_threads(forum.directory.store)):
        mutations.remove_thread(forum.directory.store, thread.id)
    assert route_question(client) == []
    client.post("/api/threads", json=BRAKES_QUESTION | {"author": "first"})
    for path in ["/", "/?title=brakes", "/waiting", "/members", "/members/first", "/overview"]:
        assert client.get(path).status_code == 200, path


def test_metrics_count_requests_by_route_name_without_member_ids(client):
    assert client.get("/healthz").json() == {"status": "ok"}
    client.get("/api/members/olga")
    exposition = client.get("/metrics").text
    values = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(exposition)
        for sample in family.samples
    }
    assert values["threadwise_http_requests_total", "get_member", "200"] == 1
    assert values["threadwise_http_requests_total", "health", "200"] == 1
    assert values["threadwise_questions",] == 149
    assert "olga" not in exposition
