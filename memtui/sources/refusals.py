"""Refusals after which `cache` can still give a model's cache sizes."""

from memtui.errors import InputError


class CannotRun(InputError):
    """The source is a language model, but memtui cannot run it."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"{cause}; {fix}.")
        self.cause, self.fix = cause, fix


class NoReplies(CannotRun):
    """The chats have no assistant tokens to judge a cache by."""
