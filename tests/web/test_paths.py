"""An id in a URL addresses only the post or member that has that id."""

from urllib.parse import quote

import pytest


def encode_id(value):
    return quote(value, safe="")


@pytest.mark.parametrize(
    "thread_id",
    ["k/answers/1", "k/answers", "k/", "/k", "k%2Fanswers%2F1", "%6B", "k?x#y", "k/../é"],
)
def test_thread_id_never_addresses_another_post(client, thread_id):
    other_thread = client.post(
        "/api/threads", json={"id": "k", "title": "A", "answers": [{"id": "1"}]}
    )
    assert client.post("/api/threads", json={"id": thread_id, "title": "B"}).status_code == 201
    path = f"/api/threads/{encode_id(thread_id)}"
    answer_id = "2/answers/1"
    answer_path = f"{path}/answers/{encode_id(answer_id)}"

    assert client.patch(path, json={"body": "Edited"}).json()["id"] == thread_id
    assert client.post(f"{path}/answers", json={"id": answer_id, "body": "C"}).status_code == 201
    assert client.patch(answer_path, json={"body": "Edited"}).json()["id"] == answer_id
    assert [answer["id"] for answer in client.get(path).json()["answers"]] == [answer_id]
    assert client.delete(answer_path).status_code == 204
    assert client.delete(path).status_code == 204
    assert client.get(path).status_code == 404
    assert client.get("/api/threads/k").json() == other_thread.json()


def test_member_id_never_addresses_another_member(client):
    member_id = "ada/preferences"
    path = f"/members/{encode_id(member_id)}"
    assert client.put(f"/api{path}", json={"name": "Other member"}).json()["user"] == member_id
    assert client.patch(f"/api{path}", json={"opted_out": True}).status_code == 405
    assert client.patch(f"/api{path}/preferences", json={"opted_out": True}).status_code == 200
    assert not client.patch("/api/members/ada/preferences", json={}).json()["opted_out"]
    assert "Other member" in client.get(path).text


@pytest.mark.parametrize("suffix", ["%0A", "%FF"])
def test_invalid_id_is_rejected_instead_of_shortened(client, suffix):
    assert client.delete(f"/api/threads/t300{suffix}").status_code == 422
    assert client.get("/api/threads/t300").status_code == 200


@pytest.mark.parametrize("post_id", [".", ".."])
def test_dot_segment_is_rejected_as_new_id(client, post_id):
    assert client.post("/api/threads", json={"id": post_id, "title": "A"}).status_code == 422
    answer = {"id": post_id, "body": "B"}
    assert client.post("/api/threads/t300/answers", json=answer).status_code == 422
