"""Tells somebody what a run did, through Apprise.

Any part of an Apprise URL may be a token, so params.yaml holds only its scheme.
"""

import logging
import os
from pathlib import Path

from boxwright.atomic import write_secret
from boxwright.errors import BoxwrightError
from boxwright.progress import say
from boxwright_pipelines.datasets.sources.credentials import HIDDEN

VARIABLE = "BOXWRIGHT_NOTIFY_URL"
STASH = "notify.v1.txt"


def stash_notify_url(url: str, state: Path) -> str:
    """Keep the URL in the git-ignored state folder; return what is safe to commit."""
    if url and url != _public(url):
        _require_valid(url)
        write_secret(state / STASH, url)
    return url and _public(url)


def notify_url(setting: str, state: Path) -> str:
    """The whole URL for `release.notify`, which may be only its scheme. Empty if it is unset."""
    if not setting:
        return ""
    stashed = (state / STASH).read_text(encoding="utf-8") if (state / STASH).exists() else ""
    for url in (setting, os.environ.get(VARIABLE, ""), stashed):
        if url != _public(url) and setting in (url, _public(url)):
            _require_valid(url)
            return url
    raise BoxwrightError(
        f"This machine does not have the URL for release.notify ({setting}). "
        f"Put the whole URL in the environment variable {VARIABLE}."
    )


def send(url: str, title: str, body: str, kind: str) -> bool:
    """`kind` is success, warning or failure. Returns whether it arrived."""
    from apprise import Apprise, NotifyFormat, NotifyType

    # As text, so that a class's name cannot become markup in an e-mail.
    if Apprise(url).notify(body, title, NotifyType(kind), NotifyFormat.TEXT):
        return True
    say(f"release.notify: nothing could be sent to {_public(url)}. Try it with: apprise -vv URL")
    return False


def _public(url: str) -> str:
    return f"{url.partition('://')[0]}://{HIDDEN}"


def _require_valid(url: str) -> None:
    from apprise import Apprise

    logging.getLogger("apprise").disabled = True  # its warnings quote the URL
    if not Apprise().add(url):
        raise BoxwrightError(
            "release.notify is no URL that Apprise knows. Give one such as "
            "slack://TOKEN_A/TOKEN_B/TOKEN_C, mailto://USER:PASSWORD@HOST or json://HOST/PATH."
        )
