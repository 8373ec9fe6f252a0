"""Failures that a user can act on."""


class ScxError(Exception):
    """An operation failed. `cause` says why and `fix` what to do about it."""

    exit_status = 1

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(f"{cause}\n{fix}" if fix else cause)
        self.cause = cause
        self.fix = fix


class UsageError(ScxError):
    """The request itself is wrong: a bad argument or a bad policy."""

    exit_status = 2
