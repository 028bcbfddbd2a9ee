"""Reading NAME=VALUE options."""

from clinfit.errors import ClinfitError


def named_numbers(option: str, items: list[str] | None) -> dict[str, float] | None:
    """A name may hold `=` itself, as `CL[sex=M]` does, so the last one divides."""
    values = {}
    for item in items or []:
        name, _, value = item.rpartition("=")
        try:
            values[name.strip()] = float(value)
        except ValueError:
            name = ""
        if not name:
            raise ClinfitError(f"{option} takes NAME=NUMBER, not `{item}`.")
    return values or None


def named_texts(option: str, items: list[str] | None) -> dict[str, str] | None:
    """A column's name and a value for it, which may be a label."""
    values: dict[str, str] = {}
    for item in items or []:
        name, _, value = (part.strip() for part in item.partition("="))
        if not (name and value):
            raise ClinfitError(f"{option} takes NAME=VALUE, not `{item}`.")
        if values.setdefault(name, value) != value:
            raise ClinfitError(f"{option} gives `{name}` two values.")
    return values or None
