"""A model made ready for estimation: its observations checked, its parameters guessed, its default priors set."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np

from clinfit.engine.density.layout import Layout
from clinfit.engine.density.likelihood import Likelihood
from clinfit.engine.density.pointwise import Pointwise
from clinfit.engine.model.defaults import DefaultPriors, choose_default_priors, with_default_priors
from clinfit.engine.model.guesses.guesses import Guess, guess_parameters, ordered_for_a_point
from clinfit.engine.model.model import Model
from clinfit.engine.model.observations.dosing import check_dosing
from clinfit.engine.model.observations.doubtful_events import doubts_of_follow_up
from clinfit.engine.model.observations.doubtful_flags import refuse_doubtful_flags, refuse_strange_codes
from clinfit.engine.model.observations.observations import (
    Observations,
    check_complete,
    check_support,
    observe,
    response_rows,
    sample_rows,
)
from clinfit.engine.model.outline import outline_of
from clinfit.engine.model.parameters import Parameter, Role
from clinfit.engine.model.reading.binding import ModelOptions, bind
from clinfit.engine.model.reading.compartments import Compartments
from clinfit.engine.model.reading.regressions import refuse_known_means
from clinfit.language import Coding, data_values
from clinfit.records.nonmem_rules import with_items
from clinfit.records.records import refuse_rows, subjects_of
from clinfit.support.errors import ClinfitError
from clinfit.support.text import counted
from clinfit.tables import Table

_FAR_FROM_ZERO = 10  # standard deviations
_ZERO_PROBES = (1.0, 0.03, 1e-6)  # multiples of the guesses; a curve that is 0 at all of them is 0 by its structure


@dataclass(frozen=True, eq=False)
class PreparedModel:
    model: Model
    observations: Observations
    guesses: dict[Parameter, Guess]
    options: ModelOptions

    def with_model(self, model: Model) -> "PreparedModel":
        """The same observations and guesses under a derived model, which has other priors or notes."""
        prepared = replace(self, model=model)
        if "curves" in vars(self):  # already compiled
            vars(prepared)["curves"] = self.curves
        return prepared

    def with_parameters(self, changed: Iterable[Parameter]) -> "PreparedModel":
        return self.with_model(self.model.with_parameters(changed))

    def for_a_point_fit(self) -> "PreparedModel":
        guesses = ordered_for_a_point(self.model, self.observations, self.guesses)
        is_same = all(guess is self.guesses[parameter] for parameter, guess in guesses.items())
        return self if is_same else replace(self, guesses=guesses)

    def with_default_priors(self, priors: DefaultPriors | None = None) -> "PreparedModel":
        """A copy with these default priors; if none are given, with one for each parameter that has no prior."""
        if priors is None:
            priors = choose_default_priors(self.model, self.guesses, self.observations.used)
        return self.with_parameters(with_default_priors(self.model, self.guesses, priors))

    def without_priors(self, parameters: Iterable[Parameter]) -> "PreparedModel":
        return self.with_parameters(parameter.without_prior() for parameter in parameters)

    def with_priors_as_bounds(self) -> "PreparedModel":
        """A copy with weak default priors throughout, cut to the bounds of the user's own."""
        defaults = self.without_priors(self.model.free).with_default_priors()
        return defaults.with_parameters(
            replace(default, prior=default.prior.within(*given.as_written().bounded_prior().bounds()))
            for default, given in zip(defaults.model.free, self.model.free, strict=True)
            if default.prior is not None and default.role is not Role.CORRELATION
        )

    @cached_property
    def likelihood(self) -> Likelihood:
        return Likelihood(self.model, self.observations)

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.model, self.likelihood.known)

    @cached_property
    def curves(self) -> Pointwise:
        """Each response's curve, on its column's scale."""
        return Pointwise(Layout(self.model), [response.curve for response in self.model.responses])

    def zero_rows(self) -> np.ndarray:
        """Where each response's curve is 0 by its structure, as it is before any dose."""
        return (self.curves.over(np.outer(_ZERO_PROBES, self.guessed_values)) == 0).all(axis=0)

    @cached_property
    def log_densities(self) -> Pointwise:
        """Each row's log-likelihood."""
        return Pointwise(self.layout, lambda rows: [self.likelihood.log_density(rows)])

    @property
    def guessed_values(self) -> np.ndarray:
        return np.array([self.guesses[parameter].value for parameter in self.model.free])


def bind_table(
    text: str, table: Table, options: ModelOptions, coding: Coding | None = None, needs_response: bool = True
) -> Model:
    """Bind the model, after filling each subject's missing covariates in dosing records where that is unambiguous."""
    outline = outline_of(text)
    if outline.follows_nonmem:
        use = Compartments(outline).use
        table = with_items(table, use.columns) if use.has_records else table
    if Compartments(outline).has_records:
        responses = {table.find(name.text) for line in outline.responses for name in line.left.names()[:1]}
        mentioned = {table.find(name) for name in outline.names_used() if not outline.declares(name)}
        mentioned -= {table.find(line.left.text) for line in outline.latents}
        if not table.roles.subject and "ID" in outline.names_used():
            table = table.with_columns({"ID": 1})
        table = _filled(table, sorted(filter(None, mentioned - responses - set(table.roles.record_columns))))
    return bind(text, table, options, coding, needs_response)


def _filled(table: Table, names: list[str]) -> Table:
    subject = subjects_of(table).codes
    filled = {}
    for name in names:
        if not table.frame[name].has_nulls():
            continue
        codes = table.factor(name).codes
        known = np.flatnonzero(codes >= 0)
        source = np.full(subject.max() + 1, -1)
        source[subject[known]] = known
        source[subject[known[codes[known] != codes[source[subject[known]]]]]] = -1  # the subject has several values
        filled[name] = table.frame[name].gather(
            np.where((codes < 0) & (source[subject] >= 0), source[subject], np.arange(len(table)))
        )
    return table.with_own_cells(filled) if filled else table


def prepare(
    text: str, table: Table, options: ModelOptions, coding: Coding | None = None, may_be_zero: bool = True
) -> PreparedModel:
    """A caller who knows that the curve is 0 at no observation says so, which saves compiling it to find out."""
    model = bind_table(text, table, options, coding)
    model = _with_observed_lines(model) if table.follows_nonmem else model
    refuse_known_means(model)
    is_new = coding is None and table.saved_format is None and not table.follows_nonmem
    if is_new:
        refuse_strange_codes(model)
    observations = observe(model, options.lloq)
    if is_new:
        refuse_doubtful_flags(model, observations, options.lloq)
        observations.notes += doubts_of_follow_up(model)
    stands_alone = not (model.has_records or model.history or table.follows_nonmem)
    if stands_alone and not observations.used.all():  # rows left out must not shape factors or splines
        model = bind(text, table.take_timed(observations.used), options, coding)
        observations = replace(observations, by_response=observe(model, options.lloq).by_response)
    notes = [*check_dosing(model, is_fitting=coding is None), *observations.notes]
    check_complete(model, [observed.used for observed in observations.by_response])
    prepared = PreparedModel(model, observations, guess_parameters(model, observations), options)
    notes += leave_out_empty_levels(prepared) if may_be_zero else []
    check_support(model, observations)
    notes += [*_censoring_notes(model, observations), *_distant_slope_notes(prepared)]
    return prepared.with_model(model.with_notes(notes)).with_default_priors()


def _with_observed_lines(model: Model) -> Model:
    """The model without the response lines that have no row, as NONMEM's for censored levels may have none."""
    is_observation = sample_rows(model)
    is_kept = [bool((rows & is_observation).any()) for rows in response_rows(model)]
    if all(is_kept) or not any(is_kept):
        return model
    sketch = replace(model.sketch, responses=tuple(compress(model.sketch.responses, is_kept)))
    return replace(model, responses=tuple(compress(model.responses, is_kept)), sketch=sketch)


def leave_out_empty_levels(prepared: PreparedModel) -> list[str]:
    """Stop using the zeros where the curve can only be 0 and the noise is relative, and return a note on them.

    Such a zero says nothing, and any other value there is impossible.
    """
    model, notes = prepared.model, list[str]()
    if not any(response.is_multiplicative for response in model.responses):
        return notes
    is_zero = prepared.zero_rows()
    for response, observed, zero in zip(model.responses, prepared.observations.by_response, is_zero, strict=True):
        if not response.is_multiplicative:
            continue
        silent = zero & observed.used & ((observed.measured == 0) | (observed.side > 0))
        impossible = (
            "the model's curve is 0 here, as it is before any dose, so a relative error allows no other value. "
            "Use `combined(f, add, prop)`, give the model a baseline, or leave the row out."
        )
        refuse_rows(model.table, zero & observed.used & ~silent, response.column, impossible)
        observed.used = observed.used & ~silent
        observed.side = observed.side * observed.used
        if not observed.used.any():
            raise ClinfitError(
                f"The curve of `{response.label}` is 0 at every observation. Are the doses in the table?"
            )
        if silent.any():
            levels = counted(int(silent.sum()), "zero or censored level")
            notes.append(f"Left out {levels} where the curve can only be 0.")
    return notes


def _censoring_notes(model: Model, observations: Observations) -> Iterator[str]:
    sides = np.concatenate([observed.side for observed in observations.by_response])
    if any(response.censoring for response in model.responses):
        yield f"Censored: {(sides > 0).sum():,} below a limit and {(sides < 0).sum():,} above one."
    elif sides.any() and model.table.roles.censoring:
        yield (
            f"Censored: {(sides > 0).sum():,} below the limit (CENS 1) and {(sides < 0).sum():,} above it (CENS -1)."
        )


def _distant_slope_notes(prepared: PreparedModel) -> Iterator[str]:
    model, used = prepared.model, prepared.observations.used
    for effect in model.effects:
        if effect.sd in prepared.guesses and prepared.guesses[effect.sd].centred_effects is not None:
            continue
        column = data_values([effect.sd.design], model.table)[0][used]
        if abs(column.mean()) > _FAR_FROM_ZERO * column.std() > 0:
            yield (
                f"`{effect.coefficient}` varies by {effect.grouping}, but its covariate lies far from 0, so the "
                f"groups' intercepts lie outside the data. Centre it, as in `I(x - {column.mean():.4g})`."
            )
