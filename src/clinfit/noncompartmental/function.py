"""`clinfit.nca`."""

import polars as pl

from clinfit.noncompartmental.doses import read_doses
from clinfit.noncompartmental.estimates import ProfileEstimates, analyse
from clinfit.noncompartmental.from_plain_table import plain_profiles
from clinfit.noncompartmental.from_records import recorded_profiles
from clinfit.noncompartmental.options import NcaOptions
from clinfit.noncompartmental.profiles import Profile
from clinfit.noncompartmental.samples import Samples, read_samples
from clinfit.support.errors import ClinfitError
from clinfit.support.messages import note
from clinfit.support.options import takes
from clinfit.support.text import counted


@takes(NcaOptions)
def nca(options: NcaOptions) -> pl.DataFrame:
    """Returns one row for each profile."""
    samples = read_samples(options)
    profiles = _profiles(samples, options)
    results = _frame(samples, profiles, [analyse(each, options.auc) for each in profiles])
    if remarked := results["remark"].count():
        note(f"See the column `remark` for {remarked:,} of {counted(len(profiles), 'profile')}.")
    if any(each.dose.route == "extravascular" and cl for each, cl in zip(profiles, results["cl"], strict=True)):
        note("After an extravascular dose the share absorbed, F, is not known, so `cl` and `vz` are CL/F and Vz/F.")
    return results


def _profiles(samples: Samples, options: NcaOptions) -> list[Profile]:
    doses, records = read_doses(samples, options), samples.records
    found = list(plain_profiles(samples, doses) if records is None else recorded_profiles(samples, doses, records))
    if not found:
        raise ClinfitError("No dose has a profile: the only levels are troughs. A model can use them, in `fit`.")
    if len(obstacles := [each.obstacle for each in found if each.obstacle]) * 2 > len(found):
        raise ClinfitError(f"One profile has {obstacles[0].reason}. {obstacles[0].advice}")
    return found


def _frame(samples: Samples, profiles: list[Profile], estimates: list[ProfileEstimates]) -> pl.DataFrame:
    columns = [pl.Series("dose", [each.dose.amount for each in profiles], pl.Float64)]
    if any(each.period > 1 for each in profiles):
        columns.insert(0, pl.Series("period", [each.period for each in profiles]))
    if samples.records is not None:
        columns.append(pl.Series("dose_time", [each.dose_time for each in profiles], pl.Float64))
    routes = [each.dose.route if len(each.time) else None for each in profiles]
    if len(set(routes) - {None}) > 1:
        columns.append(pl.Series("route", routes, pl.String))
    columns += pl.DataFrame(list(map(vars, estimates)), schema=ProfileEstimates.__annotations__).get_columns()
    results = pl.DataFrame(columns).fill_nan(None).with_columns(pl.col("remark").replace("", None))
    rows = [int(each.row) for each in profiles]
    keys = [
        samples.table.frame[name].gather(rows).rename(f"{name}_group" if name in results else name)
        for name in samples.group_columns
    ]
    return pl.DataFrame([*keys, *results])
