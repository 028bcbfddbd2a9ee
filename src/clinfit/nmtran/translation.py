"""A control stream as a model of clinfit's own language."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from clinfit.language.syntax import Span
from clinfit.nmtran.declarations import Declarations
from clinfit.nmtran.execution import Execution
from clinfit.nmtran.leftovers import leftover_notes
from clinfit.nmtran.names import names_of
from clinfit.nmtran.predpp import Line, Predpp
from clinfit.nmtran.printing import Printer
from clinfit.nmtran.references import Factors, References
from clinfit.nmtran.residuals import ResponseLine, epsilons_in, is_linear, lognormal_law, response_lines, without_noise
from clinfit.nmtran.stream import ControlStream
from clinfit.nmtran.terms import UNITY, CodeTerm, mentions, named, refusal, symbol, term
from clinfit.nmtran.units import unit_lines
from clinfit.records.records import numbers_or_zero
from clinfit.support.errors import ClinfitError
from clinfit.support.text import listed
from clinfit.tables import Table

_MOST_SUBPOPULATIONS = 8
_LIKELIEST = named("MIXEST", symbol("MIXNUM"), 0)  # tables are made in each subject's likeliest subpopulation


@dataclass(frozen=True)
class Translation:
    text: str
    notes: tuple[str, ...]
    values: dict[str, float]  # of every parameter of the model
    elements: dict[str, Factors]  # THETA1, SIGMA(1,1), OMEGA(2,1) and so on, in the order of an .ext file
    etas: tuple[str | None, ...]  # the name of each one that the model has
    variables: dict[str, str]  # the model's name for each variable of the code that it defines
    simulation_refusal: ClinfitError | None  # why simulating this model would not be simulating the stream


def translated(
    stream: ControlStream, table: Table | None = None, shown: Iterable[str] = (), to_simulate: bool = False
) -> Translation:
    """The model holds what its likelihood needs, and any variables that are to be `shown`.

    `table` tells which compartments are observed. Without it, the model allows for all. NONMEM estimates with Y made
    linear in EPS, but simulates Y itself, so a model `to_simulate` may differ.
    """
    observed = None if table is None else _observed_compartments(stream, table) or None
    translator = _Translator(stream, observed, on_every_record=False)
    if translator.carries_prediction:
        translator = _Translator(stream, observed, on_every_record=True)
    if to_simulate and (law := lognormal_law(translator.execution, translator.span)) is not None:
        translator.responses = [(rows, old if old.op == "log_density" else law) for rows, old in translator.responses]
    translation = translator.translation(list(shown))
    return translation if table is None else replace(translation, notes=(*translation.notes, *translator.doubts(table)))


def refuse_other_compartments(stream: ControlStream, fitted: Table, new: Table) -> None:
    """A translation's F serves only the compartments that its own table observes."""
    known = _observed_compartments(stream, fitted)
    if not known or not (added := sorted(set(_observed_compartments(stream, new)) - {0, *known})):
        return
    before, after = (_Translator(stream, codes, False).translation([]).text for codes in (known, known + added))
    if before != after:
        raise ClinfitError(
            f"The table observes CMT {', '.join(f'{code:g}' for code in added)}, which the fit's rows did not, so the "
            "fit has no prediction there. Give the control stream in its place, with --values RUN.ext."
        )


def _observed_compartments(stream: ControlStream, table: Table) -> list[float]:
    """The distinct CMTs of the observations; none if the table does not number them."""
    if stream.library is None or (name := table.roles.compartment) is None or table.is_text(name):
        return []
    is_observation = (numbers_or_zero(table, "EVID") == 0) & (numbers_or_zero(table, "AMT") == 0)
    return np.unique(numbers_or_zero(table, "CMT")[is_observation]).tolist()


class _Translator:
    def __init__(self, stream: ControlStream, observed: Collection[float] | None, on_every_record: bool) -> None:
        self.stream, self.names = stream, names_of(stream)
        self.references = References(stream, self.names)
        self.execution = Execution(self.references)
        self.latents: list[Line] = [self._subpopulations()] if "MIX" in stream.code else []
        self.span: Span = stream.code["PRED" if stream.library is None else "ERROR"].span
        self.predpp = self._run(observed, on_every_record)
        self.responses: list[ResponseLine] = list(response_lines(self.execution, self.span))
        self.system: list[Line] = [] if self.predpp is None else list(self.predpp.lines())
        if _LIKELIEST in self._printer().terms:
            raise self.span.error("MIXEST is known only after the estimation, so Y cannot depend on it. Use MIXNUM.")
        if self.predpp is not None and "output" in self._printer().symbols:
            self.system += self.predpp.output_lines()

    def _run(self, observed: Collection[float] | None, on_every_record: bool) -> Predpp | None:
        execution, library = self.execution, self.stream.library
        if library is None:
            execution.run("PRED")
            return None
        execution.run("PK")
        predpp = Predpp(execution, library)
        if "DES" in self.stream.code:
            execution.run("DES")
        execution.variables["F"] = predpp.prediction(observed, on_every_record)
        execution.random.add("F")
        execution.run("ERROR")
        return predpp

    def _subpopulations(self) -> Line:
        mixing, span = Execution(self.references), self.stream.code["MIX"].span
        mixing.run("MIX")
        count = mixing.variables.get("NSPOP", UNITY).value
        if count not in range(2, _MOST_SUBPOPULATIONS + 1):
            raise span.error(f"$MIX must set NSPOP to a whole number from 2 to {_MOST_SUBPOPULATIONS}.")
        keys = [f"P({i + 1})" for i in range(int(count or 0))]
        shares = [mixing.variables.get(key) or refusal(span.error(f"$MIX never sets {key}.")) for key in keys]
        self.execution.variables["MIXNUM"] = symbol("MIXNUM")
        self.execution.variables["MIXEST"] = _LIKELIEST
        return "MIXNUM", term("categorical", *shares)

    def _left_behind(self, key: str) -> CodeTerm:
        value = self.execution.left_behind(key)
        if epsilons_in(value):
            return refusal(self.span.error(f"`{key}` depends on an EPS, so it cannot be carried to the next record."))
        return value

    def _printer(self, *others: CodeTerm) -> Printer:
        roots = [*(part for line in self.responses for part in line), *(x for _, x in (*self.system, *self.latents))]
        roots += [self.predpp.concentration] if self.predpp is not None and self.predpp.pk else []
        printer = Printer([*roots, *others], self._left_behind, self.names.taken)
        if any(part.op == "epsilon" for part in printer.terms):
            raise self.span.error("An EPS may be used only in Y.")
        return printer

    @property
    def carries_prediction(self) -> bool:
        carried = [self._left_behind(part.detail) for part in self._printer().terms if part.op == "previous"]
        return self.predpp is not None and any(mentions(value, self.execution.variables["F"]) for value in carried)

    def translation(self, shown: Sequence[str]) -> Translation:
        variables = {key: without_noise(value) for key, value in self.execution.variables.items()}
        needed = self._printer().symbols
        printer = self._printer(*(variables[key] for key in shown if key in variables))
        if self.predpp is not None and "output" in printer.symbols - needed:
            self.system += self.predpp.output_lines()
            printer = self._printer(*(variables[key] for key in shown if key in variables))
        declarations = Declarations(self.stream, self.names, needed, printer.symbols)
        effects, settings = declarations.lines()
        paragraphs = [
            [f"# {self.stream.title}".rstrip()] if self.stream.title else [],
            [f"DV{_rows(rows, printer)} ~ {printer.text(law)}" for rows, law in self.responses] + ['rules = "nonmem"'],
            printer.definitions(),
            [f"{left} = {printer.text(right)}" for left, right in self.system],
            [f"latent {name} ~ {printer.text(law)} | ID" for name, law in self.latents] + effects,
            settings,
            unit_lines(self.stream, self.names.thetas, printer.terms),
        ]
        elements = {f"THETA{i}": (name,) for i, name in enumerate(self.names.thetas, 1)} | self.references.covariances
        stand_ins, idle = declarations.stand_ins, declarations.idle
        return Translation(
            text="\n\n".join("\n".join(lines) for lines in paragraphs if lines) + "\n",
            notes=(f"No observation depends on {listed(idle)}, so that is not estimated.",) if idle else (),
            values=declarations.values,
            elements={
                name: tuple(stand_ins.get(x, x) if isinstance(x, str) else x for x in factors)
                for name, factors in elements.items()
            },
            etas=tuple(name if name in needed else None for name in self.names.etas),
            variables={key: printer.text(value) for key, value in variables.items() if value in printer.terms},
            simulation_refusal=self._simulation_refusal(),
        )

    def doubts(self, table: Table) -> Iterator[str]:
        system = self.system
        if self.predpp is not None and self.predpp.pk:
            system = [*system, ("pk", self.predpp.concentration)]
            has_doses = "EVID" not in table.names or np.isin(table.numbers("EVID"), (1, 4)).any()
            if not has_doses and not any(left.startswith("initial") for left, _ in system):
                yield "No dose is among the rows that $DATA keeps, so every compartment is empty."
        if all(table.frame[name].dtype.is_numeric() for name in table.names):
            yield from leftover_notes(table, self.responses, system, self._left_behind)

    def _simulation_refusal(self) -> ClinfitError | None:
        if (block := self.execution.simulation_block) is not None:
            return block.error("clinfit does not run simulation blocks, so it cannot simulate this as NONMEM would.")
        if any(law.op == "log_density" for _, law in self.responses):
            return self.span.error("Y is a likelihood, which says nothing of how to draw an observation.")
        is_exact = any(law.op == "lognormal" for _, law in self.responses)
        if not is_exact and not is_linear(self.execution.variables["Y"], self.span):
            return self.span.error(
                "Y is not linear in EPS. NONMEM estimates with its linear approximation, as this model does, but "
                "simulates Y itself. Run `clinfit translate`, and write the distribution that you mean."
            )
        return None


def _rows(condition: CodeTerm, printer: Printer) -> str:
    return "" if condition.value else f"[{printer.text(condition)}]"
