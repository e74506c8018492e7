"""Validation of the attributes of a settings object."""

from persid.core.errors import PersidError


def validate_choice(settings: object, name: str, *choices: object) -> None:
    """Raise `PersidError` unless the attribute `name` of `settings` is one of `choices`."""
    value = getattr(settings, name)
    if value not in choices:
        raise PersidError(f"{name} must be one of {', '.join(map(str, choices))}, got {value!r}")


def validate_minimum(settings: object, minimum: float, *names: str) -> None:
    """Raise `PersidError` if an attribute in `names` is below `minimum`. None is valid."""
    for name in names:
        if (value := getattr(settings, name)) is not None and not value >= minimum:
            raise PersidError(f"{name} must be at least {minimum}, got {value}")


def validate_positive(settings: object, *names: str) -> None:
    """Raise `PersidError` unless every attribute of `settings` in `names` is greater than 0."""
    for name in names:
        if not (value := getattr(settings, name)) > 0:
            raise PersidError(f"{name} must be greater than 0, got {value}")


def validate_order(settings: object, lower_name: str, upper_name: str) -> None:
    """Raise if the field `lower_name` of `settings` exceeds its field `upper_name`."""
    lower_value, upper_value = getattr(settings, lower_name), getattr(settings, upper_name)
    if lower_value > upper_value:
        raise PersidError(
            f"{upper_name} must be at least {lower_value}, the value of {lower_name}, "
            f"got {upper_value}"
        )
