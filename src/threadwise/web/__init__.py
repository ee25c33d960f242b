"""The HTTP API, the HTML pages and the webhook endpoint."""
