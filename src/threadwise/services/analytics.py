"""Statistics for community managers: member profiles, load, and topic coverage."""

import time

from threadwise.community.profiles import count_answers_by_month, count_answers_by_topic
from threadwise.community.results import MemberLoad, PastAnswer, Profile
from threadwise.community.topics import TopicCoverage, compute_coverage
from threadwise.services.activity import ActivityService
from threadwise.services.directory import ForumDirectory
from threadwise.services.members import MemberService
from threadwise.store import activity, posts, request_log
from threadwise.store.activity import AnswerRow
from threadwise.timestamps import DAY_SECONDS, format_timestamp

LOAD_WINDOW_DAYS = 30
COVERAGE_WINDOW_DAYS = 365
MAX_COVERAGE_QUESTION_COUNT = 10_000
PROFILE_ANSWER_COUNT = 8


class AnalyticsService:
    """Computes read-only summaries of members and topics."""

    def __init__(
        self, directory: ForumDirectory, members: MemberService, activity: ActivityService
    ) -> None:
        self._directory = directory
        self._members = members
        self._activity = activity

    def get_profile(self, member_id: str) -> Profile:
        """Return a member's post counts, topics, monthly activity and preferences."""
        store = self._directory.store
        with store.begin_read():
            preferences = self._members.get_preferences(member_id)
            member = posts.get_members(store, [member_id])[member_id]
            answer_rows = activity.list_answers(store, member_id)
            return Profile(
                user=member_id,
                name=member.name or member_id,
                url=member.url,
                **activity.count_posts(store, member_id),
                accepted=sum(row.is_accepted for row in answer_rows),
                standing=self._members.get_availability([member_id])[member_id],
                asked_this_week=self._members.count_weekly_requests().get(member_id, 0),
                weekly_cap=preferences.get_weekly_cap(self._members.get_policy()),
                preferences=preferences,
                topics=count_answers_by_topic(answer_rows),
                months=count_answers_by_month(answer_rows, self._activity.get_reference_time()),
                latest=[_build_past_answer(row) for row in answer_rows[:PROFILE_ANSWER_COUNT]],
            )

    def list_member_loads(self) -> list[MemberLoad]:
        """List each member's requests and answers of the last 30 days, largest total first."""
        request_counts = request_log.count_requests_by_member(
            self._directory.store, time.time() - LOAD_WINDOW_DAYS * DAY_SECONDS
        )
        window_start = self._activity.get_window_start(LOAD_WINDOW_DAYS)
        answer_counts = self._activity.count_answers_since(window_start)
        names = self._members.get_names(request_counts.keys() | answer_counts.keys())
        loads = [
            MemberLoad(
                user=member_id,
                name=name,
                requests=request_counts.get(member_id, 0),
                answers=answer_counts.get(member_id, 0),
            )
            for member_id, name in names.items()
        ]
        return sorted(loads, key=lambda load: (-load.requests - load.answers, load.user))

    def compute_topic_coverage(self) -> list[TopicCoverage]:
        """Compute how well active members who have not opted out cover the last year's topics."""
        opted_out_ids = {
            member_id
            for member_id, preferences in self._members.get_all_preferences().items()
            if preferences.opted_out
        }
        active_ids = self._activity.get_active_ids(self._members.get_policy())
        window_start = self._activity.get_window_start(COVERAGE_WINDOW_DAYS)
        window_end = self._activity.get_future_threshold()
        questions = activity.list_questions(
            self._directory.store, window_start, window_end, MAX_COVERAGE_QUESTION_COUNT
        )
        return compute_coverage(questions, active_ids - opted_out_ids)


def _build_past_answer(row: AnswerRow) -> PastAnswer:
    return PastAnswer(
        thread=row.thread_id,
        title=row.title,
        url=row.url,
        date=format_timestamp(row.created),
        accepted=row.is_accepted,
    )
