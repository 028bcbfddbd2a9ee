"""`clinfit nca`."""

from typing import Literal

import clinfit
from clinfit.cli.options import DEFAULT_READING, ReadingOptions
from clinfit.cli.output import show_rows


def nca(
    data: str,
    /,
    *,
    subject: str | None = None,
    time: str | None = None,
    conc: str | None = None,
    dose: str | None = None,
    route: Literal["bolus", "infusion", "extravascular"] | None = None,
    duration: str | None = None,
    auc: Literal["linear", "log-down"] = "linear",
    by: str | None = None,
    lloq: float | None = None,
    json: bool = False,
    reading: ReadingOptions = DEFAULT_READING,
) -> None:
    """Non-compartmental analysis. Prints CSV with one row for each profile.

    Parameters
    ----------
    data
        A plain table or dosing records; - for standard input.
    subject
        The subject's column. By default ID or Subject.
    time
        The column of times since the dose, or of the records' times. By default TIME.
    conc
        The column of concentrations. By default DV or conc.
    dose
        A column or a number. By default the records' AMT, or the column Dose.
    route
        How the dose was given. Records with a rate or a duration need none.
    duration
        An infusion's length, as a column or a number.
    auc
        Linear trapezoids, or logarithmic ones where the level falls.
    by
        Columns that tell a subject's periods apart, joined by commas.
    lloq
        Levels under this are below the limit, as are those written BLQ or <0.5.
    json
        Print JSON instead.
    """
    profiles = clinfit.nca(
        data,
        subject=subject,
        time=time,
        conc=conc,
        dose=dose,
        route=route,
        duration=duration,
        auc=auc,
        by=by,
        lloq=lloq,
        **reading.keywords(),
    )
    show_rows(profiles, json, "profiles")
