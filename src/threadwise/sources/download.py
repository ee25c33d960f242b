"""Downloading a source that is given as a URL."""

from pathlib import Path

import httpx2

from threadwise.errors import InputError
from threadwise.progress import ProgressCallback

TIMEOUT_SECONDS = 60  # for each network operation, not for the whole download
REQUEST_HEADERS = {"Accept-Encoding": "identity", "User-Agent": "threadwise"}


def download_file(
    url: str, display_name: str, output_path: Path, progress: ProgressCallback
) -> None:
    """Download `url` to `output_path`.

    Messages show `display_name`, because `url` may contain a password or a signed query.
    """
    try:
        with httpx2.stream(
            "GET", url, headers=REQUEST_HEADERS, follow_redirects=True, timeout=TIMEOUT_SECONDS
        ) as response:
            _validate_response(response, display_name)
            content_length = response.headers.get("Content-Length", "")
            total_bytes = int(content_length) if content_length.isdecimal() else None
            with output_path.open("wb") as output_stream:
                # The body stays compressed: `File` decompresses gzip within the size limits.
                for chunk in response.iter_raw():
                    output_stream.write(chunk)
                    progress(f"Downloading {display_name}", output_stream.tell(), total_bytes)
    except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
        raise InputError(f"{display_name}: the download failed ({error}).") from None


def _validate_response(response: httpx2.Response, display_name: str) -> None:
    if not response.is_success:
        raise InputError(
            f"{display_name}: the server returned {response.status_code} {response.reason_phrase}."
        )
    if response.headers.get("Content-Type", "").startswith("text/html"):
        raise InputError(
            f"{display_name}: the server returned a web page, perhaps a login form. "
            "Download the file, and import the local copy."
        )
