"""The exceptions that users are meant to see."""


class InputError(ValueError):
    """A user's mistake. The message names the cause and stands without a traceback."""


class RunError(RuntimeError):
    """A run was cut short through no fault of the job. Running it again goes on from where it stopped."""


class DeviceFailed(RunError):
    """A GPU can do no more work for this process."""


def one_line(error: BaseException, limit: int = 400) -> str:
    """Someone else's exception, short enough to quote inside a message or a table cell."""
    text = " ".join(str(error).split())
    if not isinstance(error, InputError):
        text = f"{type(error).__name__}: {text}" if text else type(error).__name__
    return text if len(text) <= limit else text[: limit - 1] + "…"
