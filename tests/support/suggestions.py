"""Accessors for routing results."""


def get_member_ids(suggestions):
    """Return the ids of the suggested members, in rank order."""
    return [expert.user for expert in suggestions.experts]


def list_cited_answers(suggestions):
    """Return the reasons, of all suggested members, that cite an answer."""
    reasons = [reason for expert in suggestions.experts for reason in expert.reasons]
    return [reason for reason in reasons if reason.kind == "answer"]
