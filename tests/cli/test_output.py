"""Terminal output that contains forum text."""

import logging

from threadwise.cli.output import configure_logging


def test_log_messages_contain_no_control_codes(monkeypatch, capsys, caplog):
    caplog.set_level(logging.INFO, "threadwise")  # Restores the level after the test.
    monkeypatch.setattr(logging.root, "handlers", [])
    configure_logging()
    logging.getLogger("threadwise.scheduler").info("Asked %s", "ada\x1b[2J")
    assert capsys.readouterr().err.endswith(" Asked ada[2J\n")
