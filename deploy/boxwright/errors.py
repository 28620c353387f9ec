"""Mistakes that a user can put right."""


class BoxwrightError(Exception):
    """A line or two that name the file, line or key and the remedy.

    The command line prints the message without a traceback and exits with status 2.
    """


class TransientError(BoxwrightError):
    """A failure that a second try may cure, such as a server that did not answer."""

    exit_status = 75  # EX_TEMPFAIL, by which a stage tells the flow that a retry may help


def require_known_format(name: object, version: int, newest_known: int) -> None:
    """Refuse a stored file of a later format, which this code could only misread."""
    if version > newest_known:
        raise BoxwrightError(
            f"{name} has format version {version}, from a newer Boxwright; this one reads up to "
            f"{newest_known}. Upgrade Boxwright."
        )
