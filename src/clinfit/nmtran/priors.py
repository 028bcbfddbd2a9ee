"""$PRIOR NWPRI. It adds to the objective alone, so a finished run's estimates can be used without it."""

from dataclasses import replace

from clinfit.nmtran.initials import Initials, VarianceBlock, placed
from clinfit.nmtran.source import ControlRecord

PRIOR_REFUSAL = (
    "clinfit cannot estimate with $PRIOR. Run `clinfit translate`, and add `prior` lines to that model. "
    "`predict`, `check`, `simulate`, `exposure` and `dose` take a finished run as it is, with --values RUN.ext."
)
PRIOR_NOTE = "$PRIOR is left out. It changes no prediction, but any objective here is without its share."


def without_prior_values(initials: Initials, record: ControlRecord) -> Initials:
    """The model's own initial estimates. In the older form, the prior's follow them in $THETA, $OMEGA and $SIGMA."""
    options = {option.word.upper(): option for option in record.options()}
    if "NWPRI" not in options:
        raise record.span.error("clinfit reads $PRIOR only with NWPRI. Remove it, and give --values RUN.ext.")
    counts = {name: options[name].whole_number() for name in ("NTHETA", "NETA", "NEPS") if name in options}
    return replace(
        initials,
        thetas=initials.thetas[: counts.get("NTHETA")],
        omegas=_first_blocks(initials.omegas, counts.get("NETA")),
        sigmas=_first_blocks(initials.sigmas, counts.get("NEPS") or None),  # NEPS may be 0 where no prior needs it
    )


def _first_blocks(blocks: list[VarianceBlock], count: int | None) -> list[VarianceBlock]:
    return [block for block, first, _ in placed(blocks) if count is None or first < count]
