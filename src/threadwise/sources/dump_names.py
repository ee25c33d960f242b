"""The site and the table that the name of a dump's file or directory identifies."""

import re

from threadwise.errors import InputError

NETWORK_DOMAINS = (
    r"(?:stackexchange|stackoverflow|serverfault|superuser|askubuntu|stackapps)\.com"
    r"|mathoverflow\.net"
)
NETWORK_SITE_PATTERN = re.compile(
    rf"(?<![a-z0-9])(?:[a-z0-9]+\.)*(?:{NETWORK_DOMAINS})(?![a-z0-9])"
)
# Group 1 is the host with its optional port and path.
SITE_URL_PATTERN = re.compile(r"(?:https?://)?([\w.-]+(?::\d+)?(?:/[\w.-]+)*)/?")

TABLE_SUFFIX = r"\.(?:xml|csv|tsv|7z)(?:\.gz)?"
IMPORTED_TABLE_PATTERN = re.compile(rf"(?:.*-)?(?:posts|users|votes){TABLE_SUFFIX}", re.IGNORECASE)
IGNORED_TABLE_PATTERN = re.compile(
    rf"(?:.*\.(?:com|net)-)?(?:badges|comments|posthistory|postlinks|tags|sites){TABLE_SUFFIX}",
    re.IGNORECASE,
)


def find_site(*names: str) -> str | None:
    """Return the Stack Exchange host in the first of `names` that contains one."""
    for name in names:
        if match := NETWORK_SITE_PATTERN.search(name.lower()):
            return match[0]
    return None


def parse_site(site: str) -> str:
    """Return the host name or URL `site` in lower case, without its scheme and trailing slash."""
    match = SITE_URL_PATTERN.fullmatch(site.strip().lower())
    if not match:
        raise InputError(
            f"{site!r} is not a site. Use a host name, such as travel.stackexchange.com."
        )
    return match[1]


def is_imported_table(file_name: str) -> bool:
    """Return whether `file_name` names the Posts, Users or Votes table of a dump."""
    return IMPORTED_TABLE_PATTERN.fullmatch(file_name) is not None


def is_ignored_table(file_name: str) -> bool:
    """Return whether `file_name` names another table of a dump, such as Badges."""
    return IGNORED_TABLE_PATTERN.fullmatch(file_name) is not None
