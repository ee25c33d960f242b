"""Fake webhook receivers of Slack, Discord and Teams Workflows."""

from tests.support.fake_server import FakeServer


class FakeChat(FakeServer):
    """A receiver at `path`. `messages` holds what it has posted."""

    path = ""

    def __init__(self):
        super().__init__()
        self.messages = []
        self.is_revoked = False


class FakeSlack(FakeChat):
    """An incoming webhook, which responds in plain text."""

    path = "/services/T0/B0/hookpassword"

    def build_response(self, request):
        if self.is_revoked:
            return 404, "no_service"
        if not request.json.get("text"):
            return 400, "no_text"
        self.messages.append(request.json["text"])
        return 200, "ok"


class FakeDiscord(FakeChat):
    """A channel webhook, which reports a dropped message only with `wait=true`."""

    path = "/api/webhooks/1045518203391234567/hookpassword"

    def __init__(self):
        super().__init__()
        self.saves_messages = True

    def build_response(self, request):
        if self.is_revoked or request.path != self.path:
            return 404, {"message": "Unknown Webhook", "code": 10015}
        if request.method == "GET":
            return 200, {"type": 1, "id": "1045518203391234567", "channel_id": "42"}
        if not request.json.get("content"):
            return 400, {"message": "Cannot send an empty message", "code": 50006}
        if len(request.json["content"]) > 2000:
            return 400, {"message": "Invalid Form Body", "code": 50035}
        if self.saves_messages:
            self.messages.append(request.json)
        if request.query.get("wait") != ["true"]:
            return 204, ""
        if not self.saves_messages:
            return 400, {"message": "Message was blocked by automatic moderation", "code": 200000}
        return 200, {"id": str(len(self.messages)), "channel_id": "42"}


class FakeTeams(FakeChat):
    """The workflow runs after the response, which is 202 for any payload."""

    path = "/powerautomate/automations/direct/workflows/0a1b/triggers/manual/paths/invoke"
    path += "?api-version=1&sp=%2Ftriggers%2Fmanual%2Frun&sig=hookpassword"

    def build_response(self, request):
        if request.method != "POST":
            return 405, ""
        if request.query.get("sig") != ["hookpassword"]:
            return 401, {"error": {"code": "DirectApiAuthorizationRequired"}}
        for attachment in request.json.get("attachments") or []:
            has_card_type = attachment["contentType"] == "application/vnd.microsoft.card.adaptive"
            if has_card_type and attachment["content"]["type"] == "AdaptiveCard":
                self.messages.append(attachment["content"])
        return 202, ""
