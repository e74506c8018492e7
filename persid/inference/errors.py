"""Exceptions of gallery lookups and edits that callers may handle separately."""

from persid.core.errors import PersidError


class NotFoundError(PersidError):
    """The model has no person or sample with the given name or ID."""


class ConflictError(PersidError):
    """An edit would give one person two names, or one name to two people.

    Args:
        message: The description of the conflict and its remedy.
        other_person: The enrolled person with whom the edit conflicts.
    """

    def __init__(self, message: str, other_person: str | None = None) -> None:
        super().__init__(message)
        self.other_person = other_person
