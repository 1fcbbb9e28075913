"""Errors that users can act on. Each message is one sentence with the cause and the cure."""


class WhymapError(Exception):
    """The job cannot be done as asked."""


class OptionError(WhymapError):
    """An option is missing, unknown or out of range."""


class InputError(WhymapError):
    """A raster or vector input is unreadable, unsuitable or ambiguous."""


class ModelError(WhymapError):
    """A model or its card is unreadable or unsuitable."""


class OutputError(WhymapError):
    """An output cannot be written."""


def first_line(error: BaseException) -> str:
    """A library's message, cut down to fit inside one of our sentences."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return lines[0][:240].rstrip(". ")
