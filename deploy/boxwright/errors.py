"""The one exception for mistakes that a user can put right."""


class BoxwrightError(Exception):
    """A line or two that name the file, line or key and the remedy.

    The command line prints the message without a traceback and exits with status 2.
    """


class TransientError(BoxwrightError):
    """A failure that a second try may cure, such as a server that did not answer."""
