"""The `member`, `policy` and `forget` commands."""

import sys
from dataclasses import astuple, fields
from datetime import date
from textwrap import shorten
from typing import TYPE_CHECKING, Annotated, Any

import typer

from threadwise.cli.options import ForumOption, JsonOption, MemberArgument
from threadwise.cli.output import print_json, print_table, print_text, strip_control_codes
from threadwise.cli.resources import open_forum
from threadwise.community.policy import Policy
from threadwise.errors import InputError

if TYPE_CHECKING:
    from threadwise.community.results import ErasureResult, Profile

MAX_THREAD_LIST_LENGTH = 400  # In characters.
POLICY_DESCRIPTIONS = {field.name: field.metadata["description"] for field in fields(Policy)}

app = typer.Typer()


@app.command("member")
def configure_member(
    member_reference: MemberArgument,
    opted_out: Annotated[
        bool | None,
        typer.Option("--opt-out/--opt-in", help="Stop or resume suggesting and asking the member."),
    ] = None,
    away_from: Annotated[
        str | None, typer.Option("--away-from", metavar="DATE", help="The first day of an absence.")
    ] = None,
    away_until: Annotated[
        str | None, typer.Option("--away-until", metavar="DATE", help="The last day of an absence.")
    ] = None,
    clear_absence: Annotated[bool, typer.Option("--back", help="Clear the absence.")] = False,
    weekly_cap: Annotated[
        int | None,
        typer.Option("--cap", metavar="N", help="The member's own limit on requests per week."),
    ] = None,
    use_default_cap: Annotated[
        bool, typer.Option("--default-cap", help="Use the policy's weekly cap for the member.")
    ] = False,
    forum_directory: ForumOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a member's profile, and change their preferences."""
    changes = _omit_unset_options(opted_out=opted_out, weekly_cap=weekly_cap)
    if use_default_cap:
        changes["weekly_cap"] = None
    if clear_absence or away_from or away_until:
        # Both dates are replaced, so that a new absence inherits nothing from the previous one.
        changes["away_from"] = _parse_date("--away-from", away_from)
        changes["away_until"] = _parse_date("--away-until", away_until)

    forum = open_forum(forum_directory)
    member_id = forum.members.resolve_member(member_reference)
    if changes:
        forum.members.update_preferences(member_id, **changes)
    profile = forum.analytics.get_profile(member_id)
    if as_json:
        print_json(profile)
    else:
        _print_profile(profile)


def _build_policy_option(option_name: str, metavar: str = "N") -> Any:
    """Return the option for the `Policy` field of the same name, with its description as help."""
    field_name = option_name.removeprefix("--").replace("-", "_")
    return typer.Option(option_name, metavar=metavar, help=POLICY_DESCRIPTIONS[field_name])


@app.command("policy")
def configure_policy(
    weekly_cap: Annotated[int | None, _build_policy_option("--weekly-cap")] = None,
    per_question: Annotated[int | None, _build_policy_option("--per-question")] = None,
    quiet_days: Annotated[int | None, _build_policy_option("--quiet-days")] = None,
    min_probability: Annotated[
        float | None, _build_policy_option("--min-probability", "PROBABILITY")
    ] = None,
    newcomer_share: Annotated[
        float | None, _build_policy_option("--newcomer-share", "FRACTION")
    ] = None,
    newcomer_answers: Annotated[int | None, _build_policy_option("--newcomer-answers")] = None,
    forum_directory: ForumOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show or change the community's rules for asking members."""
    changes = _omit_unset_options(
        weekly_cap=weekly_cap,
        per_question=per_question,
        quiet_days=quiet_days,
        min_probability=min_probability,
        newcomer_share=newcomer_share,
        newcomer_answers=newcomer_answers,
    )
    forum = open_forum(forum_directory)
    policy = forum.members.update_policy(**changes) if changes else forum.members.get_policy()
    if as_json:
        print_json(policy)
        return
    rows = [
        (field_name.replace("_", "-"), getattr(policy, field_name), description)
        for field_name, description in POLICY_DESCRIPTIONS.items()
    ]
    print_table(["Rule", "Value", "Description"], rows)


@app.command("forget")
def erase_member(
    member_reference: MemberArgument,
    is_confirmed: Annotated[
        bool, typer.Option("--yes", help="Skip the confirmation prompt that a terminal shows.")
    ] = False,
    forum_directory: ForumOption = None,
    as_json: JsonOption = False,
) -> None:
    """Permanently erase a member and their posts.

    No later import or sync restores them.
    """
    forum = open_forum(forum_directory)
    member_id = forum.members.resolve_member(member_reference)
    if not is_confirmed and sys.stdin.isatty():
        name = forum.members.get_names([member_id])[member_id]
        prompt = f"Erase {name} (id {member_id})? This cannot be undone."
        typer.confirm(strip_control_codes(prompt), abort=True, err=True)
    result = forum.erasure.erase_member(member_id)
    if as_json:
        print_json(result)
    else:
        _print_erasure_result(member_id, result)


def _omit_unset_options(**options: object) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _parse_date(option_name: str, value: str | None) -> date | None:
    if not value:
        return None
    try:
        return date.fromisoformat(value.strip())
    except ValueError:
        raise InputError(f"{option_name} takes a date such as 2024-03-31, not {value!r}.") from None


def _print_profile(profile: Profile) -> None:
    print_text(f"{profile.name} (id {profile.user}): {profile.standing}")
    print_text(
        f"Answers: {profile.answers:,}. Accepted: {profile.accepted:,}. "
        f"Questions: {profile.questions:,}."
    )
    print_text(f"Asked this week: {profile.asked_this_week} of {profile.weekly_cap}.")
    preferences = profile.preferences
    if preferences.away_from or preferences.away_until:
        start = preferences.away_from or "now"
        end = preferences.away_until or "further notice"
        print_text(f"Away from {start} until {end}.")
    if profile.topics:
        print_table(["Topic", "Answers", "Accepted"], map(astuple, profile.topics))


def _print_erasure_result(member_id: str, result: ErasureResult) -> None:
    print_text(
        f"Forgot member {member_id}. "
        f"Questions erased: {result.questions:,}. Answers erased: {result.answers:,}."
    )
    if result.retrain:
        model_names = ", ".join(result.retrain)
        print_text(f"These models may have been trained on the member's posts: {model_names}.")
        print_text(
            "Delete each model's directory under models/ to remove its older versions too, "
            "then train it again."
        )
    else:
        print_text("No model needs retraining.")
    if result.mentioned_in:
        thread_list = shorten(
            ", ".join(result.mentioned_in), MAX_THREAD_LIST_LENGTH, placeholder=" and more"
        )
        print_text(f"Other members' posts still contain the name, in threads {thread_list}.")
    print_text("Backups, exports, imported files and saved server logs may still contain the name.")
