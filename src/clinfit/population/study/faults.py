"""What is wrong with a study's fits. A fault must be beyond Monte Carlo error, and large enough to matter."""

from clinfit.population.study.findings import Behaviour
from clinfit.support.text import counted, listed, number, percent

FALSE_ALARMS = 0.01  # the chance that a sound study's ranks are called uneven, over all its parameters
FALSE_WARNINGS = 0.05  # the same for its coverage, and for its bias
MOST_LEFT_OUT = 0.2  # the share of replicates
FEWEST_FITS = 50  # for a study to show that nothing is wrong
SHORT_COVERAGE, FAR_SHORT_COVERAGE = 0.05, 0.1  # below the level
LARGE_BIAS_IN_SDS, LARGE_BIAS_PERCENT = 0.4, 10
USUAL_POWER = 0.8


def problems_and_warnings(
    fits: int, kept: int, parameters: dict[str, Behaviour], level: float
) -> tuple[list[str], list[str]]:
    """A problem puts the study itself in doubt. A warning is what a sound study finds of the design or the method."""
    problems: list[str] = []
    warnings: list[str] = []
    if left_out := fits - kept:
        (problems if left_out > MOST_LEFT_OUT * fits else warnings).append(
            f"{left_out:,} of {counted(fits, 'fit')} did not converge. The figures leave them out, and so "
            "may flatter the design."
        )
    p_values = {name: row.rank_p for name, row in parameters.items() if row.rank_p is not None}
    if uneven := [name for name, p_value in p_values.items() if p_value < FALSE_ALARMS / len(parameters)]:
        problems.append(f"The ranks of {listed(uneven)} are not uniform, so the posteriors are not calibrated.")
    warnings += _coverage(parameters, kept, level) + _bias(parameters, kept) + _power(parameters)
    if lacking := [f"`{name}` in {row.without_interval:,}" for name, row in parameters.items() if row.without_interval]:
        warnings.append(f"Some fits gave no interval, which counts as missing the truth: {', '.join(lacking)}.")
    return problems, warnings


def undercovered(parameters: dict[str, Behaviour], fits: int, level: float) -> dict[str, Behaviour]:
    """The parameters whose intervals miss half as often again as they should (Bradley 1978), beyond chance."""
    from scipy.special import bdtr

    least = level - min((1 - level) / 2, SHORT_COVERAGE)
    return {
        name: row
        for name, row in parameters.items()
        if row.coverage < least and bdtr(round(row.coverage * fits), fits, level) < FALSE_WARNINGS / len(parameters)
    }


def _coverage(parameters: dict[str, Behaviour], fits: int, level: float) -> list[str]:
    from scipy.special import bdtrc

    short, found = undercovered(parameters, fits, level), []
    wide = {
        name: row
        for name, row in parameters.items()
        if row.coverage > (1 + level) / 2
        and row.width > 0
        and row.rank_p is None  # ranks are the better test, and allow for a quantity with few values
        and bdtrc(round(row.coverage * fits) - 1, fits, level) < FALSE_ALARMS / len(parameters)
    }
    low = level - SHORT_COVERAGE
    unclear = {name: row for name, row in parameters.items() if round(row.coverage - low, 9) < 0 and name not in short}
    if short:
        found.append(f"The {100 * level:g}% intervals hold the truth too seldom for {_coverages(short)}.")
    if wide:
        found.append(f"The {100 * level:g}% intervals are wider than they need be for {_coverages(wide)}.")
    if 0 < fits < FEWEST_FITS:
        found.append(f"{counted(fits, 'fit')} cannot rule out bias or poor coverage: that takes {FEWEST_FITS} or more.")
    elif unclear:
        found.append(f"Coverage looks low for {_coverages(unclear)}, but it takes more --replicates to tell.")
    return found


def _coverages(parameters: dict[str, Behaviour]) -> str:
    return listed((f"`{name}` ({percent(row.coverage)})" for name, row in parameters.items()), quote="")


def _bias(parameters: dict[str, Behaviour], fits: int) -> list[str]:
    """A warning of large biases. From 0.4 sds on, one starts to spoil coverage (Collins, Schafer and Kam 2001)."""
    from scipy.special import stdtrit

    biased = []
    for name, row in parameters.items():
        is_large = abs(row.bias) > LARGE_BIAS_IN_SDS * row.sd or abs(row.bias_percent or 0) > LARGE_BIAS_PERCENT
        by_chance = stdtrit(fits - 1, 1 - FALSE_WARNINGS / 2 / len(parameters)) * row.mc_error.bias
        if is_large and abs(row.bias) > by_chance + 1e-9 * abs(row.mean):  # a constant may differ by its rounding
            size = f"{abs(row.bias_percent):.1f}%" if row.bias_percent else number(abs(row.bias))
            biased.append(f"`{name}` ({size} too {'high' if row.bias > 0 else 'low'})")
    return [f"The estimates are biased for {listed(biased, quote='')}."] if biased else []


def _power(parameters: dict[str, Behaviour]) -> list[str]:
    weak = [
        f"`{name}` ({percent(row.power)})"
        for name, row in parameters.items()
        if row.truth and row.power is not None and row.power + 2 * (row.mc_error.power or 0) < USUAL_POWER
    ]
    return [f"The power is under {USUAL_POWER:.0%} for {listed(weak, quote='')}."] if weak else []
