"""Keeps the secret parts of a URL out of params.yaml, logs and everything built from them."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from boxwright.atomic import write_secret
from boxwright.errors import BoxwrightError, require_known_format

FORMAT_VERSION = 1
HIDDEN = "***"
STASH_NAME = "credentials.json"

# The last @ before the path ends the password, which may hold another. A password with a slash,
# as S3 keys have, is told from a port and a path by not being a number, or by S3 having no ports.
_USER = re.compile(
    r"(?<=://)(?:[^/?#]*|(?<=s3://)[^/:]*:[^@]*|[^/?#:@\[]*:(?!\d+(?:[/?#]|$))[^@]*)@"
)
_QUERY = re.compile(r"[?#].*", re.DOTALL)
_HARMLESS_QUERY = re.compile(r"\?((dl|raw|download)=(0|1|true|false)&?)+")


def is_url(source: str) -> bool:
    return bool(re.match(r"[a-zA-Z][\w+.:-]+://", source))


def public_source(source: str) -> str:
    """The source without user, password or query: any part of a query may be a token."""
    if not is_url(source):
        return source
    return _QUERY.sub(
        lambda query: query[0] if _HARMLESS_QUERY.fullmatch(query[0]) else f"?{HIDDEN}",
        _USER.sub(f"{HIDDEN}@", source),
    )


def stash_credentials(source: str, state: Path) -> str:
    """Keep a URL's secrets in the git-ignored state folder; return what is safe to commit."""
    public = public_source(source)
    if public != source:
        sources = {**_read_stash(state), public: source}
        stash = {"format_version": FORMAT_VERSION, "sources": sources}
        write_secret(state / STASH_NAME, json.dumps(stash))
    return public


def stash_sources(sources: Sequence[str], state: Path) -> list[str]:
    """`stash_credentials` for each. What is left of a URL must tell it from the others."""
    public = list(map(public_source, sources))
    if twice := next((source for source in public if public.count(source) > 1), None):
        raise BoxwrightError(
            f"Without their secret parts, two sources are both {twice}. "
            "Download one of them and give its file."
        )
    return [stash_credentials(source, state) for source in sources]


def restore_credentials(source: str, state: Path | None) -> str:
    """The URL that `stash_credentials` was given, or that BOXWRIGHT_SOURCE_URL holds."""
    if HIDDEN not in source:
        return source
    for url in os.environ.get("BOXWRIGHT_SOURCE_URL", "").splitlines():  # a source a line
        if public_source(url.strip()) == source:
            return url.strip()
    if state and (full := _read_stash(state).get(source)):
        return full
    raise BoxwrightError(
        f"This machine does not have the credentials for {public_source(source)}. "
        "Put the full URL in the environment variable BOXWRIGHT_SOURCE_URL."
    )


def redact(text: str, url: str) -> str:
    """A library's message, without any URL's secrets or the pieces of this one's."""
    text = re.sub(r"\w+://[^\s'\"]+", lambda match: public_source(match[0]), text)
    user, query = _USER.search(url), _QUERY.search(url)
    pieces = user[0][:-1].split(":", 1) if user else []
    if query:
        pieces += [query[0][1:], *re.findall(r"=([^&]{6,})", query[0])]
    for piece in sorted(filter(None, {*pieces, *map(unquote, pieces)}), key=len, reverse=True):
        text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(piece)}(?![A-Za-z0-9])", HIDDEN, text)
    return text


def split_user(url: str) -> tuple[str, tuple[str, str] | None]:
    """The URL without its user and password, and those two if it had them."""
    match = _USER.search(url)
    if not match:
        return url, None
    user, _, password = match[0][:-1].partition(":")
    return _USER.sub("", url, count=1), (unquote(user), unquote(password))


def _read_stash(state: Path) -> dict[str, str]:
    path = state / STASH_NAME
    try:
        stash = json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except ValueError:
        raise BoxwrightError(
            f"{path} is damaged. Delete it and set BOXWRIGHT_SOURCE_URL."
        ) from None
    require_known_format(path, stash["format_version"], FORMAT_VERSION)
    return stash["sources"]
