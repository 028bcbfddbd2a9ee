"""The models that a search may try, as the table and the user's options decide."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from clinfit.engine.density.prepared import prepare
from clinfit.engine.model.outline import outline_of
from clinfit.engine.model.parameters import Role
from clinfit.engine.model.reading.binding import ModelOptions
from clinfit.language import columns_in
from clinfit.language.spelling import spelt
from clinfit.nmtran.source import is_control_stream
from clinfit.population.build.options import CHOICES, BuildOptions
from clinfit.population.build.relations import FORMS, Covariate, CovariateRelation, with_relations
from clinfit.population.build.structure import EVERY_PARAMETER, NOISE_PARAMETERS, STAND_INS, ColumnNames, Structure
from clinfit.population.fitted.parts import subjects_in
from clinfit.population.fitted.sources import load_for_model, model_text
from clinfit.records.records import Delivery, read_records, subjects_of
from clinfit.records.route_words import checked_route
from clinfit.support.errors import ClinfitError, did_you_mean
from clinfit.support.messages import note
from clinfit.support.options import items
from clinfit.tables import Factor, Table
from clinfit.tables.options import pairs

CORRELATIONS, OCCASIONS = "correlations", "occasions"
_FEWEST_SUBJECTS = 5


@dataclass(frozen=True)
class CandidateModel:
    """One candidate. It has no structure of its own where the user gave the model."""

    structure: Structure | None
    relations: frozenset[CovariateRelation] = frozenset()

    @property
    def curve(self) -> tuple[str, str, str] | None:
        return None if self.structure is None else self.structure.curve

    def with_structure(self, structure: Structure) -> "CandidateModel":
        heirs = ((structure.heir_of(relation.parameter), relation) for relation in sorted(self.relations))
        moved = [replace(relation, parameter=heir) for heir, relation in heirs if heir]
        return CandidateModel(structure, frozenset({relation.pair: relation for relation in moved}.values()))


@dataclass(frozen=True)
class Space:
    table: Table
    subject: str
    grouping: str  # the subjects, as the names of effects spell them
    lloq: float | None
    first: CandidateModel
    base: str | ColumnNames  # the user's model, or the names for our own
    allowed: dict[str, tuple[str, ...]]  # by part of the structure
    covariate_names: tuple[str, ...]
    categorical: frozenset[str]
    targets: tuple[str, ...]  # the parameters that may get covariates; if none is named, those that vary
    forced: frozenset[str]
    forbidden: frozenset[str]
    nested: tuple[str, ...] = ()  # further columns that group the rows, and whose levels no two subjects share

    @property
    def subjects(self) -> Factor:
        return self.table.factor(self.subject) if isinstance(self.base, str) else subjects_of(self.table)

    def covariates(self) -> dict[str, Covariate]:
        return {
            name: Covariate.of(self.table, name, self.subjects, name in self.categorical)
            for name in self.covariate_names
        }

    def text(self, design: CandidateModel, covariates: dict[str, Covariate]) -> str:
        plain = self.base if isinstance(self.base, str) else design.structure.text(self.base)  # type: ignore[union-attr]
        return with_relations(plain, design.relations, covariates)

    def constrained(self, design: CandidateModel, covariates: dict[str, Covariate]) -> CandidateModel:
        """The design with all that is forced on the parameters that it has, and nothing that is forbidden."""
        structure, forced = design.structure, self.forced
        if structure is not None:
            forced = frozenset(_moved(part, structure.stand_in_for(_owner(part))) for part in forced)
            wanted = {name for name in structure.parameters if name in structure.varying or f"sd({name})" in forced}
            structure = structure.with_effects(
                frozenset(name for name in wanted if f"sd({name})" not in self.forbidden)
            )
        kept = {each.pair: each for each in design.relations if self.allows(each)}
        for part in sorted(part for part in forced if "~" in part):
            parameter, column, form = _split(part)
            if form or f"{parameter}~{column}" not in kept:
                form = form or min(covariates[column].terms, key=lambda form: f"{part}:{form}" in self.forbidden)
                kept[f"{parameter}~{column}"] = CovariateRelation(parameter, column, form)
        return CandidateModel(structure, frozenset(kept.values()))

    def allows(self, relation: CovariateRelation) -> bool:
        return not {relation.pair, f"{relation.pair}:{relation.form}"} & self.forbidden

    def resampled(self, rng: np.random.Generator) -> "Space":
        """The same space on as many subjects, drawn with replacement."""
        codes = self.subjects.codes
        own = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
        drawn = [own[code] for code in rng.integers(len(own), size=len(own))]
        labels = np.repeat(np.arange(1, len(drawn) + 1), list(map(len, drawn)))
        table = self.table.take(np.concatenate(drawn))
        nested = {name: _pair_codes(labels, table.factor(name).codes) for name in self.nested}
        table, forced = table.with_columns(nested | {self.subject: labels}), {_split(part)[1] for part in self.forced}
        names = tuple(name for name in self.covariate_names if name in forced or len(table.factor(name).levels) > 1)
        return replace(self, table=table, covariate_names=names)


def _pair_codes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.unique(np.column_stack([first, second]), axis=0, return_inverse=True)[1]


def space_of(options: BuildOptions) -> Space:
    space = _own_space(options) if options.base is None else _base_space(options)
    if len(space.subjects.levels) < _FEWEST_SUBJECTS:
        raise ClinfitError(
            f"A search needs at least {_FEWEST_SUBJECTS} subjects; there are {len(space.subjects.levels)}."
        )
    return space


def _own_space(options: BuildOptions) -> Space:
    routes = _routes(options.route or "")
    absorbs = "extravascular" in routes.values()
    allowed = {part: options.allowed(part) for part in CHOICES}
    if not absorbs and options.absorption is not None:
        raise ClinfitError("Doses into a vein are not absorbed, so --absorption does not apply.")
    if len(routes) > 1:  # without a depot, the compartments would have other numbers
        allowed["absorption"] = tuple(each for each in allowed["absorption"] if each != "zero-order") or (
            "first-order",
        )
    allowed |= {} if absorbs else {"absorption": ("none",)}
    structures = _structures(allowed, len(routes) > 1, items(options.force))
    allowed = {part: tuple(dict.fromkeys(getattr(each, part) for each in structures)) for part in CHOICES}
    first = structures[0]
    first = first.with_effects(frozenset(filter(None, map(first.heir_of, ("CL", "V", "ka")))))
    mentioned = "".join(f"\nx{k} = {spelt(name)}" for k, name in enumerate(items(options.candidates)))
    table = load_for_model(
        first.text(ColumnNames(spelt(options.response or "DV"), "ID")) + mentioned, options.data, options
    )
    response = table.require(options.response) if options.response else table.roles.response
    if response is None or (subject := table.roles.subject) is None:
        lacking = "concentrations: name it with --response" if response is None else "subjects: name it ID"
        raise ClinfitError(f"The table has no known column of {lacking}.")
    _check_routes(table, routes)
    weight = table.require(options.allometry) if options.allometry else None
    if weight and np.nanmin(table.numbers(weight)) <= 0:
        raise ClinfitError(f"--allometry needs weights above 0, and `{weight}` has some that are not.")
    _refuse_as_covariates([response], table, options)
    for name in sorted({*NOISE_PARAMETERS} & {*table.names}):
        raise ClinfitError(f"`{name}` names both a column and a part of the noise. Use --rename {name}=OTHER.")
    columns = ColumnNames(*(name and spelt(name) for name in (response, subject, table.roles.occasion, weight)))  # type: ignore[arg-type]
    space = _with_choices(options, table, subject, CandidateModel(first), columns, EVERY_PARAMETER, allowed)
    scaled = {f"{name}~{weight}" for name in ("CL", "Vmax", "V", "Q", "VP", "Q2", "VP2")} if weight else set()
    return replace(
        space,
        lloq=options.lloq or _limit_for_zeros(table, response),
        forbidden=space.forbidden | (scaled - space.forced),
    )


def _structures(allowed: dict[str, tuple[str, ...]], has_two_routes: bool, forced: list[str]) -> list[Structure]:
    """Those that can hold every forced part, the plainest first. Any other would win by shedding that part's cost."""
    choices = [sorted(allowed[part], key=(*CHOICES[part], "none").index) for part in CHOICES]
    structures = [
        Structure(compartments, absorption, elimination, error, has_two_routes)
        for compartments, absorption, elimination, error in product(*choices)
    ]
    for part in (part for part in forced if _owner(part) in EVERY_PARAMETER):
        if not (structures := [each for each in structures if each.stand_in_for(_owner(part))]):
            raise ClinfitError(f"`{part}` cannot be forced: no model that this search may try has `{_owner(part)}`.")
    return structures


def _refuse_as_covariates(responses: Iterable[str], table: Table, options: BuildOptions) -> None:
    named = [*items(options.candidates), *(_split(part)[1] for part in items(options.force) if "~" in part)]
    for name in sorted({*responses, *table.roles.below_limit_flags} & set(map(table.require, named))):
        raise ClinfitError(f"`{name}` is what the model explains, and no covariate.")


def _base_space(options: BuildOptions) -> Space:
    assert options.base is not None
    if is_control_stream(text := model_text(options.base)):
        raise ClinfitError("--base needs lines such as `log(CL) ~ 1 + (1 | ID)` to add terms to, not a control stream.")
    mentioned = "".join(f"\n` {k}` = {spelt(name)}" for k, name in enumerate(items(options.candidates)))
    table = load_for_model(text + mentioned, options.data, options)
    model = prepare(text, table, ModelOptions(lloq=options.lloq)).model
    subjects = subjects_in(model)
    if subjects is None or not model.groupings or (subject := table.find(subjects[0].strip("`"))) is None:
        raise ClinfitError("--base needs a model with effects by subject, as in `log(CL) ~ 1 + (1 | ID)`.")
    _refuse_as_covariates(filter(None, (response.column for response in model.responses)), table, options)
    names = tuple(outline_of(text).predictors)
    varying = [effect.coefficient for grouping in model.groupings for effect in grouping.effects]
    space = _with_choices(options, table, subject, CandidateModel(None), text, names, {})
    if not (targets := space.targets or tuple(name for name in dict.fromkeys(varying) if name in names)):
        raise ClinfitError(
            "--base adds terms to the line of a parameter that varies. Give it one of its own, as in "
            "`y ~ normal(mu, sigma)` with `mu ~ 1 + x + (1 | ID)`."
        )
    nested = [
        column
        for grouping in model.groupings
        if (column := table.find(grouping.name.strip("`")))
        and _pair_codes(subjects[1].codes, grouping.factor.codes).max() < grouping.size
    ]
    written = next((each.name for each in model.groupings if table.find(each.name) == subject), subject)
    space = replace(space, grouping=written, targets=targets, nested=tuple(nested))
    slopes = [parameter for parameter in model.parameters.values() if parameter.role is Role.SLOPE]
    present = {f"{slope.owner}~{column}" for slope in slopes for column in columns_in([slope.design])}
    return replace(space, forced=space.forced - present, forbidden=space.forbidden | present)


def _with_choices(
    options: BuildOptions,
    table: Table,
    subject: str,
    first: CandidateModel,
    base: str | ColumnNames,
    parameters: tuple[str, ...],
    allowed: dict[str, tuple[str, ...]],
) -> Space:
    def parameter(name: str) -> str:
        if name not in parameters:
            raise ClinfitError(f"No model here has a parameter `{name}`.{did_you_mean(name, parameters)}")
        return name

    def parts(given: list[str], words: tuple[str, ...]) -> Iterator[str]:
        for part in (each.replace(" ", "") if "~" not in each else each for each in given):
            if "~" in part:
                name, column, form = _split(part)
                if form and form not in FORMS:
                    raise ClinfitError(f"A relation's form is {', '.join(FORMS)}; not `{form}`.")
                yield f"{parameter(name)}~{table.require(column)}{form and ':'}{form}"
            elif first.structure is not None and (part in words or part.startswith("sd(")):
                yield part if part in words else f"sd({parameter(part[3:-1])})"
            else:
                raise ClinfitError(f"`{part}` is no part that this search decides. Write one as in CL~WT.")

    forced = frozenset(parts(items(options.force), ()))
    forbidden = frozenset(parts(items(options.forbid), (CORRELATIONS, OCCASIONS)))
    for part in sorted(forbidden & {*forced, *(each.partition(":")[0] for each in forced)}):
        raise ClinfitError(f"`{part}` is both forced and forbidden.")
    if first.structure is not None:
        forbidden |= {_moved(part, STAND_INS.get(_owner(part))) for part in forbidden} - forced
    candidates = list(map(table.require, items(options.candidates)))
    only_forced = {_split(part)[1] for part in forced if "~" in part} - set(candidates)
    forbidden |= {f"{name}~{column}" for name in parameters for column in only_forced}
    for name in {subject, *table.roles.record_columns} & set(candidates):
        raise ClinfitError(
            f"`{name}` is a part of the records, and no covariate. For the dose, add a column such as DOSE."
        )
    categorical, targets = (
        frozenset(map(table.require, items(options.categorical))),
        tuple(map(parameter, items(options.parameters))),
    )
    names = (*candidates, *sorted(only_forced))
    for name in sorted({*parameters} & {*names}):
        raise ClinfitError(f"`{name}` names both a column and a parameter. Use --rename {name}=OTHER for the column.")
    if "t" in names and table.roles.find("TIME") not in (None, "t"):
        raise ClinfitError("A model reads `t` as the time. Use --rename t=OTHER for the column.")
    for name in sorted(categorical - {*names}):
        raise ClinfitError(f"--categorical names `{name}`, which is not among the --candidates.")
    categorical |= {name for name in names if len(table.factor(name).levels) == 2}  # here, and not in each resample
    space = Space(
        table, subject, subject, options.lloq, first, base, allowed, names, categorical, targets, forced, forbidden
    )
    covariates = space.covariates()
    for _, column, form in (_split(part) for part in forced if "~" in part):
        if form and form not in covariates[column].terms:
            raise ClinfitError(
                f"`{column}` cannot have the form {form}; it can have {' or '.join(covariates[column].terms)}."
            )
    return space


def _split(relation: str) -> tuple[str, str, str]:
    """The parameter, the column and any form, of `CL~WT:power`."""
    parameter, _, rest = relation.partition("~")
    column, _, form = rest.partition(":")
    return parameter.strip(), column.strip(), form.strip()


def _owner(part: str) -> str:
    """The parameter of `CL~WT` or `sd(CL)`."""
    return _split(part)[0] if "~" in part else part.replace(" ", "").removeprefix("sd(").removesuffix(")")


def _moved(part: str, parameter: str | None) -> str:
    return part.replace(_owner(part), parameter, 1) if parameter else part


def _routes(text: str) -> dict[str, str]:
    """The route of each CMT."""
    routes = {
        label: checked_route(route) for label, route in (pairs("--route", text) if "=" in text else {"1": text}).items()
    }
    if routes.keys() != {"1"} and not (routes.keys() == {"1", "2"} and routes["1"] == "extravascular" != routes["2"]):
        raise ClinfitError(
            "With two routes, CMT 1 must be extravascular and CMT 2 into a vein: 1=extravascular,2=bolus."
        )
    return dict(routes)


def _check_routes(table: Table, routes: dict[str, str]) -> None:
    """A model with no depot numbers its compartments otherwise, so a CMT of 2 must not pass in silence."""
    records = read_records(table)
    if not records.is_dose.any():
        raise ClinfitError("A search needs dosing records, with each dose in a row of its own and its amount in AMT.")
    numbers = {"depot": "1", "central": "1" if routes["1"] != "extravascular" else "2"}
    labels = np.array([numbers.get(label.casefold(), label) for label in records.compartment[records.is_dose].tolist()])
    if set(labels) != routes.keys():
        raise ClinfitError(
            f"The doses have CMT {' and '.join(sorted(set(labels)))}, but the route is for {' and '.join(routes)}. "
            "For two routes write --route 1=extravascular,2=bolus; for one, set CMT aside with --rename CMT=old."
        )
    is_infused = records.delivery[records.is_dose] != Delivery.BOLUS
    for label, route in routes.items():
        if route == "infusion" and not is_infused[labels == label].any():
            raise ClinfitError("The route is an infusion, but no dose has a RATE or a DUR.")


def _limit_for_zeros(table: Table, response: str) -> float | None:
    """A level of exactly 0 can meet a curve of exactly 0, so that a lag would win with no noise at all."""
    records = read_records(table)
    values, side = table.censored_numbers(response, 0.0)
    observed = records.row[records.is_observation]
    values = values[observed][side[observed] == 0]
    if not (zeros := int((values == 0).sum())) or not (values > 0).any() or (values < 0).any():
        return None
    limit = float(values[values > 0].min())
    note(f"Levels of 0 ({zeros:,}) are taken as below {limit:g}, the lowest measured. --lloq gives another limit.")
    return limit
