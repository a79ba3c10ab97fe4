"""Errors meant for the user. Each kind has one exit code and one HTTP status."""


class DaybreakError(Exception):
    """The message names the cause and the fix; it is shown with no traceback."""

    exit_code = 1
    status = 500


class RefusedError(DaybreakError):
    """The request was understood, but the work failed or is not allowed now."""

    status = 409


class ForbiddenError(DaybreakError):
    """The caller lacks the role or the grant."""

    status = 403


class InvalidError(DaybreakError):
    """Bad usage or bad definitions."""

    exit_code = 2
    status = 400


class UnreachableError(DaybreakError):
    """No answer in time. A change may still take effect."""

    exit_code = 3
    status = 503
