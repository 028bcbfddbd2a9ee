"""`clinfit.check` and `clinfit.compare`."""

from clinfit.population.check.comparison import compare_fits
from clinfit.population.check.examination import Examination
from clinfit.population.check.options import CheckOptions, CompareOptions
from clinfit.population.check.ranking import Comparison
from clinfit.population.check.result import Checks
from clinfit.population.fitted.kept_columns import remark_on_covariates
from clinfit.population.fitted.sources import as_fitted, named_fits
from clinfit.support.errors import ClinfitError
from clinfit.support.messages import note
from clinfit.support.options import items, takes


@takes(CheckOptions)
def check(options: CheckOptions) -> Checks:
    """The checks are leave-one-out, the predictive check, residuals with shrinkage, and the weight of the priors."""
    fitted = as_fitted(options.fit, options.values, options.data)
    examination = Examination(fitted, options.replicates, options.seed, options.threads, options.refit)
    checks = Checks(examination, items(options.only))
    if remark := remark_on_covariates(examination.fitted):
        note(remark)
    for response in fitted.model.responses:
        if not (response.can_be_checked or response.follow_up):
            cause = "has only a `log_density`" if response.law.distribution.is_only_a_density else "is weighted"
            note(f"`{response.label}` {cause}, so it has no residuals and no predictive check.")
    if options.report is not None:
        checks.report(options.report)
    return checks


@takes(CompareOptions)
def compare(options: CompareOptions) -> Comparison:
    """The fits may also come in a list, or in a dict that names them."""
    named = {
        name: Examination(as_fitted(fit), None, options.seed, options.threads, options.refit)
        for name, fit in named_fits(options.fits).items()
    }
    if len(named) < 2:
        raise ClinfitError("Comparing needs at least two fits.")
    comparison = compare_fits(named, options.by)
    if options.report is not None:
        comparison.report(options.report)
    return comparison
