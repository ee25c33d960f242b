"""The public names of the HTTP interface, and its conformance to the OpenAPI document."""

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from prometheus_client.parser import text_string_to_metric_families

# The method, path and parameter names of each operationId. Generated clients depend on them.
EXPECTED_OPERATIONS = {
    "health": ("GET", "/healthz", []),
    "metrics": ("GET", "/metrics", []),
    "route": ("POST", "/api/route", []),
    "route_batch": ("POST", "/api/route/batch", []),
    "classify": ("POST", "/api/classify", []),
    "classify_batch": ("POST", "/api/classify/batch", []),
    "check": ("POST", "/api/check", []),
    "check_batch": ("POST", "/api/check/batch", []),
    "add_answer": ("POST", "/api/threads/{thread}/answers", ["thread"]),
    "edit_answer": ("PATCH", "/api/threads/{thread}/answers/{answer}", ["thread", "answer"]),
    "delete_answer": ("DELETE", "/api/threads/{thread}/answers/{answer}", ["thread", "answer"]),
    "add_thread": ("POST", "/api/threads", []),
    "get_thread": ("GET", "/api/threads/{thread}", ["thread"]),
    "edit_thread": ("PATCH", "/api/threads/{thread}", ["thread"]),
    "delete_thread": ("DELETE", "/api/threads/{thread}", ["thread"]),
    "list_members": ("GET", "/api/members", ["search", "limit", "offset"]),
    "set_preferences": ("PATCH", "/api/members/{member}/preferences", ["member"]),
    "get_member": ("GET", "/api/members/{member}", ["member"]),
    "save_member": ("PUT", "/api/members/{member}", ["member"]),
    "forget_member": ("DELETE", "/api/members/{member}", ["member"]),
    "get_policy": ("GET", "/api/policy", []),
    "set_policy": ("PATCH", "/api/policy", []),
    "waiting": ("GET", "/api/waiting", ["limit", "offset"]),
    "preview_requests": ("POST", "/api/requests/preview", []),
    "ask": ("POST", "/api/requests", []),
    "list_requests": ("GET", "/api/requests", ["thread", "member", "limit", "offset"]),
    "cancel_requests": ("DELETE", "/api/requests", ["thread", "member"]),
    "give_feedback": ("POST", "/api/feedback", []),
    "training_status": ("GET", "/api/training", []),
    "retrain": ("POST", "/api/training", []),
    "roll_back": ("POST", "/api/training/rollback", []),
}
# The `handler` label of the metrics, for the routes that the OpenAPI document omits.
EXPECTED_HANDLER_LABELS = {
    ("POST", "/webhooks/none"): "receive",
    ("GET", "/login"): "login_page",
    ("POST", "/login"): "log_in",
    ("POST", "/logout"): "log_out",
    ("GET", "/"): "ask_page",
    ("GET", "/waiting"): "waiting_page",
    ("POST", "/waiting/ask"): "mark_as_asked",
    ("POST", "/waiting/pass"): "pass_over",
    ("GET", "/review"): "review_page",
    ("POST", "/review"): "decide",
    ("GET", "/members"): "members_page",
    ("GET", "/members/ada"): "member_page",
    ("POST", "/members/ada"): "save_preferences",
    ("GET", "/overview"): "overview_page",
    ("POST", "/jobs/train"): "start_job",
}


def test_operation_ids_paths_and_parameter_names_are_stable(client):
    actual_operations = {}
    for path, operations in client.get("/openapi.json").json()["paths"].items():
        for method, operation in operations.items():
            parameter_names = [parameter["name"] for parameter in operation.get("parameters", [])]
            actual_operations[operation["operationId"]] = (method.upper(), path, parameter_names)
    assert actual_operations == EXPECTED_OPERATIONS


def test_handler_labels_of_pages_and_webhooks_are_stable(forum, client):
    token = forum.auth.add_token("metrics")  # Without a session, no page has to be rendered.
    for method, path in EXPECTED_HANDLER_LABELS:
        client.request(method, path)
    exposition = client.get("/metrics", headers={"authorization": f"Bearer {token}"}).text
    handler_labels = [
        sample.labels["handler"]
        for family in text_string_to_metric_families(exposition)
        for sample in family.samples
        if sample.name == "threadwise_http_requests_total"
    ]
    assert handler_labels == list(EXPECTED_HANDLER_LABELS.values())


@pytest.mark.slow
def test_generated_requests_get_conforming_responses_without_server_errors(server_url):
    import schemathesis

    schema = schemathesis.openapi.from_url(f"{server_url}/openapi.json")
    checks = [
        schemathesis.checks.not_a_server_error,
        schemathesis.checks.response_schema_conformance,
    ]
    results = schema.exclude(operation_id="retrain").get_all_operations()
    operations = [result.ok() for result in results]
    assert len(operations) == len(EXPECTED_OPERATIONS) - 1
    for operation in operations:

        @settings(max_examples=5, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
        @given(operation.as_strategy())
        def send_and_validate(case):
            case.call_and_validate(checks=checks)

        send_and_validate()
