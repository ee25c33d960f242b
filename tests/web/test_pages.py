"""The pages in Chromium."""

import re
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.web import add_disputed_thread
from threadwise import Member
from threadwise.text.encoder import DEFAULT_ENCODER

pytestmark = pytest.mark.slow

BROWSER_COMMANDS = ("chromium", "chromium-browser", "google-chrome")
PHONE_VIEWPORT = {"width": 360, "height": 740}
INJECTION_PAYLOAD = '<img src=x onerror="document.title=1">{{ 7 * 7 }}'

expect.set_options(timeout=10_000)


@pytest.fixture(scope="module")
def browser():
    executable_paths = [path for path in map(shutil.which, BROWSER_COMMANDS) if path]
    if not executable_paths:
        pytest.skip("no Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=executable_paths[0], args=["--disable-gpu", "--disable-quic"]
        )


@pytest.fixture
def page(browser, server_url):
    with browser.new_context(base_url=server_url) as context:
        yield context.new_page()


@pytest.fixture
def other_site_url(server_url, tmp_path):
    """The URL of a page on another origin, with a link and a form that point to the server."""
    site_directory = tmp_path / "site"
    site_directory.mkdir()
    (site_directory / "index.html").write_text(
        f'<a href="{server_url}/members">Link</a>'
        f'<form method="post" action="{server_url}/members/ada">'
        '<input name="opted_out" value="true"><button>Send</button></form>'
    )
    handler = partial(SimpleHTTPRequestHandler, directory=site_directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as site_server:
        threading.Thread(target=site_server.serve_forever, daemon=True).start()
        yield f"http://localhost:{site_server.server_port}"
        site_server.shutdown()


def wait_for_jobs(page):
    while page.get_by_text("Running since").count():
        page.wait_for_timeout(1000)
        page.reload()


def test_login_and_ask_page_work_by_keyboard(forum, page):
    forum.train(encoder=DEFAULT_ENCODER)  # The question type needs the classifier's encoder.
    token = forum.auth.add_token("guest")
    page.goto("/")
    for label, text in [("Token", token), ("Question", "Why do my brake pads squeal?")]:
        expect(page.get_by_label(label, exact=True)).to_be_focused()
        page.keyboard.type(text)
        page.keyboard.press("Enter")
    expect(page.locator("#experts h3").first).to_have_text("ada")
    first_reason_link = page.locator("#experts .reasons a").first
    expect(first_reason_link).to_have_attribute("href", re.compile("bikes.example"))
    expect(page.locator("#question-type")).to_contain_text("Factual")
    expect(page.locator("#similar li").first).to_contain_text("brake pads squeal")
    page.keyboard.press("Tab")
    expect(page.get_by_text("Skip to the content")).to_be_focused()
    assert forum.assignments.list_requests() == []


def test_waiting_page_logs_requests_for_displayed_members(forum, page):
    forum.members.update_policy(weekly_cap=20, per_question=2, min_probability=0, newcomer_share=0)
    page.goto("/waiting")
    card = page.locator("#q-open3")
    card.get_by_role("button", name="Not a match: ada").click()
    expect(card.locator("h3").first).to_have_text("abe")
    displayed_names = [name.strip() for name in card.locator("h3").all_inner_texts()]
    card.get_by_role("button", name="Mark as asked").click()
    expect(card).to_contain_text("Asked on")
    logged = [(request.thread, request.user) for request in forum.assignments.list_requests()]
    assert logged == [("open3", name) for name in displayed_names]


def test_review_page_stores_label(forum, page):
    add_disputed_thread(forum)
    page.goto("/review")
    wait_for_jobs(page)
    card = page.locator("article", has=page.locator('[name="answer"][value="gus"]'))
    expect(card.locator(".evidence").first).to_contain_text("25 kg")
    card.get_by_role("button", name="Wrong").click()
    expect(card).to_have_count(0)
    labels = {answer.id: answer.label for answer in forum.posts.get_thread("rack").answers}
    assert labels == {"wes": None, "wyn": None, "gus": "false"}


def test_member_page_saves_and_clears_preferences(forum, page):
    page.goto("/members")
    page.get_by_role("link", name="ada").click()
    expect(page.locator("#topics")).to_contain_text("30 of 40")
    away_until_input = page.get_by_label("Away until")
    weekly_cap_input = page.get_by_label("Maximum requests per week")

    away_until_input.fill("2999-01-01")
    weekly_cap_input.fill("0")
    page.get_by_role("button", name="Save").click()
    expect(page.locator("h1")).to_contain_text("away")
    expect(weekly_cap_input).to_have_value("0")

    away_until_input.fill("")
    weekly_cap_input.fill("")
    page.get_by_label("Opt out").check()
    page.get_by_role("button", name="Save").click()
    expect(page.locator("h1")).to_contain_text("opted out")
    preferences = forum.members.get_preferences("ada")
    assert preferences.away_until is None
    assert preferences.weekly_cap is None


def test_overview_page_charts_load_coverage_and_replay(page):
    page.goto("/overview")
    expect(page.locator("#load")).to_contain_text("ada")
    expect(page.locator("#single-member-topics tr", has_text="wheels")).to_contain_text("wes")
    page.get_by_role("button", name="Run a replay").click()
    page.get_by_text(re.compile("Running since|Replayed on")).wait_for()
    wait_for_jobs(page)
    hit_rate_bar = page.locator("#quality tr", has_text="threadwise").locator(".total")
    assert hit_rate_bar.bounding_box()["width"] > 50
    expect(page.locator("#quality")).to_contain_text("most answers")


def test_pages_escape_forum_text_and_fit_phone_viewport(forum, page):
    long_name = INJECTION_PAYLOAD + "W" * 80
    forum.members.save_member(Member(id="ada", name=long_name, url="javascript:alert(1)"))
    title = f"brake pads {INJECTION_PAYLOAD}"
    for thread_id in ["open0", *(f"t{day}" for day in range(390, 420, 3))]:
        forum.posts.edit_thread(
            thread_id, title=title, tags=["brakes", INJECTION_PAYLOAD], url=" javascript:alert(1)"
        )
    add_disputed_thread(forum, f"How much can a rear rack carry? {INJECTION_PAYLOAD}")
    page.set_viewport_size(PHONE_VIEWPORT)
    paths = ["/review", f"/?title={title}", "/waiting", "/members", "/members/ada", "/overview"]
    for path in paths:
        page.goto(path)
        wait_for_jobs(page)
        assert page.get_by_text(INJECTION_PAYLOAD).count(), path
        assert page.locator("main img, script, a[href*='javascript']").count() == 0, path
        page_width = page.evaluate("document.documentElement.scrollWidth")
        assert page_width <= PHONE_VIEWPORT["width"], path


def test_other_site_can_link_but_cannot_fetch_or_submit(forum, page, server_url, other_site_url):
    page.goto(other_site_url)
    fetch_script = "url => fetch(url).then(() => 'read', () => 'blocked')"
    assert page.evaluate(fetch_script, f"{server_url}/api/policy") == "blocked"
    page.get_by_text("Send").click()
    expect(page.locator("body")).to_contain_text("Cross-site requests are not allowed")
    page.go_back()
    page.get_by_text("Link").click()
    expect(page.locator("h1")).to_have_text("Members")
    assert not forum.members.get_preferences("ada").opted_out
