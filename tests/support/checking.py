"""Builders of input threads for the classification and checking tests."""

VISA_QUESTION = "How long is a tourist visa valid?"
WARRANTY_QUESTION = "How long is the fridge's warranty?"


def build_answer(author, body, **fields):
    """Return an answer in the JSON thread format, without an id or a timestamp."""
    return {"author": author, "body": body, **fields}


def build_thread(thread_id, title, *answers, day=1):
    """Return a thread in the JSON thread format, created on `day` of January 2020.

    `answers` get the ids `{thread_id}-1`, `{thread_id}-2`, ... and timestamps one minute apart.
    """
    date = f"2020-01-{day:02}"
    return {
        "id": thread_id,
        "title": title,
        "author": "asker",
        "created": f"{date}T08:00:00Z",
        "url": f"https://forum.example/t/{thread_id}",
        "answers": [
            {"id": f"{thread_id}-{number}", "created": f"{date}T09:{number:02}:00Z", **answer}
            for number, answer in enumerate(answers, 1)
        ],
    }
