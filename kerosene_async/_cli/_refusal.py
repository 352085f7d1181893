"""The error that the command reports in one line."""


class Refusal(BaseException):
    """The command line asks for what cannot be done. No Exception, because it may pass through a game."""
