"""Errors that stop a model from running, after which `cache` can still report cache sizes."""

from memtui.errors import InputError


class CannotRun(InputError):
    """The source is a language model, but memtui cannot run it."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"{cause}; {fix}.")
        self.cause, self.fix = cause, fix


class NoReplies(CannotRun):
    """The chats have no assistant tokens on which to evaluate a cache."""
