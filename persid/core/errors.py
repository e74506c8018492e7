"""Exceptions that are reported to the user."""


class PersidError(Exception):
    """An error that the user can correct. Commands print its message without a traceback."""

    def __init__(self, *args: object) -> None:
        super().__init__(*args)  # `inspect.signature` cannot read the built-in constructor.


class UnreadableFileError(PersidError):
    """An input file that cannot be decoded.

    Args:
        name: The file's path, or a label for an in-memory input.
        cause: The reason for the failure.
    """

    def __init__(self, name: str, cause: str) -> None:
        super().__init__(name, cause)
        self.name = name
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.name}: {self.cause}"
