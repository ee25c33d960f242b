"""Connectors to live forums: synchronization, webhook events and notifications."""
