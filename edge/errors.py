"""The errors that are the user's to mend. Any other exception is a bug of ours."""


class SonoedgeError(Exception):
    """The root of our errors. The message is one line: the cause, then the mend."""

    exit_code = 2


class InputError(SonoedgeError):
    """A file, setting, message or network that we cannot take."""


class CheckFailed(SonoedgeError):
    """The input was understood, and a check on it did not pass."""

    exit_code = 1


class FrameRejected(InputError):
    """A well-formed frame from which nothing usable can be made."""

    def __init__(self, code: str, text: str) -> None:
        super().__init__(text)
        self.code = code
