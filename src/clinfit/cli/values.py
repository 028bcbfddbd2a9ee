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
