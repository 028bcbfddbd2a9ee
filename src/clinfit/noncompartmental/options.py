"""The options of `nca`."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Annotated, Literal

from clinfit.records.route_words import Route, checked_route
from clinfit.support.errors import ClinfitError, finite_number
from clinfit.support.options import Names, Option
from clinfit.tables.options import Data, Reading, pairs

AucRule = Literal["linear", "log-down"]
Amount = str | float | None  # a column, or one number for all rows


@dataclass(frozen=True)
class NcaOptions(Reading):
    """Non-compartmental analysis: half-life, peak, areas and clearance without a model."""

    data: Annotated[Data, Option("A plain table or dosing records; - for standard input.")]
    _: KW_ONLY
    subject: Annotated[str | None, Option("The subject's column. By default ID, Subject or the like.")] = None
    time: Annotated[
        str | None, Option("The column of times since the dose, or of the records' times. By default TIME.")
    ] = None
    conc: Annotated[str | None, Option("The column of concentrations. By default DV or conc.")] = None
    dose: Annotated[Amount, Option("A column or a number. By default the records' AMT, or the column Dose.")] = None
    route: Annotated[
        str | Mapping[str | int, str] | None,
        Option(
            "bolus, infusion or extravascular; or one for each CMT, ADM or ROUTE, as in 1=extravascular,2=bolus. "
            "Doses with a rate or a duration need none."
        ),
    ] = None
    duration: Annotated[Amount, Option("An infusion's length, as a column or a number.")] = None
    interval: Annotated[Amount, Option("The dosing interval of profiles at steady state, as a column or a number.")] = (
        None
    )
    auc: Annotated[AucRule, Option("Linear trapezoids, or logarithmic ones where the level falls.")] = "linear"
    by: Annotated[Names, Option("Columns that tell a subject's periods apart, joined by commas.")] = None
    lloq: Annotated[
        float | None, Option("Levels under this are below the limit, as are those written BLQ or <0.5.", finite_number)
    ] = None
    slope_points: Annotated[
        str | None,
        Option('Fit the terminal slope to the rows where this holds, such as "TIME >= 8", in profiles that have any.'),
    ] = None
    slope_exclude: Annotated[
        str | None,
        Option('Keep these rows out of the terminal slope, but in the areas: "ID == 3 and TIME == 24".'),
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        routes = [*self.routes_by_label.values(), *filter(None, [self.common_route])]
        if self.duration is not None and routes and "infusion" not in routes:
            raise ClinfitError(f"Only an infusion has a duration, but the route is {routes[0]}.")

    @cached_property
    def common_route(self) -> Route | None:
        """The route, where one is given for all doses."""
        return None if self.route is None or self.routes_by_label else checked_route(self.route)

    @cached_property
    def routes_by_label(self) -> dict[str, Route]:
        if isinstance(self.route, str) and "=" not in self.route:
            return {}
        return {label: checked_route(route) for label, route in pairs("--route", self.route).items()}
