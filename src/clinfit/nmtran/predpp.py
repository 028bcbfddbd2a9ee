"""PREDPP's models as `pk(...)` or `d/dt`, with their scales, dose parameters and the prediction F."""

import re
from collections.abc import Collection, Iterator

from clinfit.nmtran.conditions import outcomes
from clinfit.nmtran.execution import Execution, Variables
from clinfit.nmtran.library import DIFFERENTIAL, GENERAL_LINEAR, Library
from clinfit.nmtran.terms import NOUGHT, UNITY, CodeTerm, apply, ifelse, named, number, replaced, symbol, term, total

_DOSE_PARAMETERS = {"f": "F", "lag": "ALAG", "dur": "D", "rate": "R"}
_OUTPUT_CODES = (100, 1000)

Line = tuple[str, CodeTerm]  # the left and the right of a statement


class Predpp:
    """The kinetics that $PK has set up. Compartments count from 1, and the last is the output compartment."""

    def __init__(self, execution: Execution, library: Library) -> None:
        self.execution, self.library, self.references = execution, library, execution.references
        self.parameters: Variables = dict(execution.variables)
        self.names = self.references.names.compartments
        self.output = len(self.names)
        self.central = library.default_observation
        self.pk = {} if library.advan in (*GENERAL_LINEAR, *DIFFERENTIAL) else self._pk_arguments()
        self._place = execution.stream.code["ERROR"].span.start

    def _optional(self, *spellings: str) -> CodeTerm | None:
        found = (self.parameters.get(name) or self.references.scalar(name, "PK") for name in spellings)
        return next(filter(None, found), None)

    def _required(self, name: str) -> CodeTerm:
        if (found := self._optional(name)) is None:
            library = self.library
            raise library.span.error(
                f"ADVAN{library.advan} with TRANS{library.trans} needs `{name}`, which $PK never sets."
            )
        return found

    def amount(self, compartment: int) -> CodeTerm:
        return symbol(self.names[compartment - 1])

    def scale(self, compartment: int) -> CodeTerm:
        others = ["S0"] if compartment == self.output else ["SC"] if compartment == self.central else []
        return self._optional(f"S{compartment}", *others) or UNITY

    def _pk_arguments(self) -> dict[str, CodeTerm]:
        get, c, trans = self._required, self.central, self.library.trans
        absorption, peripherals = {"ka": get("KA")} if c == 2 else {}, range(c + 1, self.output)
        # The amounts do not depend on a volume that the stream does not give, so its scale will do.
        may_vanish = any(each.value == 0 or each.op == "previous" for each in outcomes(self.scale(c)))
        volume = get(f"V{c}" if trans == 4 else "V") if trans in (2, 3, 4) else UNITY if may_vanish else self.scale(c)
        if self.library.advan == 10:
            return {"vmax": get("VM"), "km": get("KM") / volume, "v": volume}
        if trans == 3:
            clearance, sides = get("CL"), [(get("Q"), get("VSS") - volume)]
        elif trans in (2, 4):
            clearance = get("CL")
            sides = [(get("Q" if len(peripherals) == 1 else f"Q{p}"), get(f"V{p}")) for p in peripherals]
        else:
            elimination, rates = self._rate_constants(peripherals)
            clearance, sides = elimination * volume, [(out * volume, out * volume / back) for out, back in rates]
        arguments = absorption | {"cl": clearance, "v": volume}
        for keywords, values in zip((("q", "vp"), ("q2", "vp2")), sides, strict=False):
            arguments |= dict(zip(keywords, values, strict=True))
        return arguments

    def _rate_constants(self, peripherals: range) -> tuple[CodeTerm, list[tuple[CodeTerm, CodeTerm]]]:
        """K, and the rate constants to and from each peripheral compartment."""
        get, c = self._required, self.central
        if self.library.trans == 1:
            return get("K"), [(get(f"K{c}{p}"), get(f"K{p}{c}")) for p in peripherals]
        alpha, beta = get("ALPHA"), get("BETA")
        if len(peripherals) == 1:
            back = (
                get(f"K{c + 1}{c}") if self.library.trans == 6 else (get("AOB") * beta + alpha) / (get("AOB") + UNITY)
            )
            elimination = alpha * beta / back
            return elimination, [(alpha + beta - back - elimination, back)]
        gamma, (back, back2) = get("GAMMA"), (get(f"K{p}{c}") for p in peripherals)
        elimination, added = alpha * beta * gamma / (back * back2), alpha + beta + gamma
        paired = alpha * beta + alpha * gamma + beta * gamma
        out2 = (paired + back2 * back2 - back2 * added - elimination * back) / (back - back2)
        return elimination, [(added - elimination - out2 - back - back2, back), (out2, back2)]

    @property
    def concentration(self) -> CodeTerm:
        keywords = (term("keyword", value, detail=name) for name, value in self.pk.items())
        return named("concentration", term("pk", *keywords), self._place)

    def prediction(self, observed: Collection[float] | None, on_every_record: bool) -> CodeTerm:
        """The value of F. `observed` holds the CMT of each observation, if that is known.

        If all observe one compartment, F is that one's on other records too, unless those matter.
        """
        default, columns = self.central, self.references.columns
        if "CMT" not in columns:
            observed = [0]
        elif observed is None:
            has_output = self._optional("S0", f"S{self.output}", "F0", "FO", f"F{self.output}") is not None
            observed = [0, *range(1, self.output + has_output)]
        codes = {int(abs(code)) for code in observed}
        targets = {code: self.output if code in _OUTPUT_CODES else code or default for code in sorted(codes)}
        for code in (code for code, target in targets.items() if target > self.output):
            raise self.library.span.error(f"An observation has CMT {code}, but the model has no such compartment.")
        if len(set(targets.values())) == 1 and not on_every_record:
            [default] = set(targets.values())
        value = self._scaled(default)
        for code in (code for code in reversed(targets) if targets[code] != default):
            is_chosen = apply("==", apply("abs", symbol("CMT")), number(code))
            value = ifelse(
                apply("and", apply("==", symbol("EVID"), NOUGHT), is_chosen), self._scaled(targets[code]), value
            )
        return named("F", value, self._place)

    def _scaled(self, compartment: int) -> CodeTerm:
        scale = self.scale(compartment)
        if self.pk and compartment == self.central and scale.meaning is self.pk["v"].meaning:
            return self.concentration
        return self.amount(compartment) / scale

    def slopes(self) -> list[CodeTerm]:
        """The rate of change of each compartment but the output compartment; none if `pk` solves them."""
        compartments = range(1, self.output)
        if self.library.advan in DIFFERENTIAL:
            return [self.execution.variables.get(f"DADT({i})", NOUGHT).bare for i in compartments]
        if self.pk:
            return []
        flows = [(source, target, rate * self.amount(source)) for source, target, rate in self._links()]
        return [
            total(flow for _, target, flow in flows if target == i)
            - total(flow for source, _, flow in flows if source == i)
            for i in compartments
        ]

    def _links(self) -> Iterator[tuple[int, int, CodeTerm]]:
        for name, rate in self.parameters.items():
            if (match := re.fullmatch(r"K(\d+)T(\d+)|K(\d{2,4})", name)) is None:
                continue
            digits = match[3] or ""
            splits = [(digits[:n], digits[n:]) for n in range(1, len(digits))] or [(match[1], match[2])]
            pairs = [(int(a), int(b)) for a, b in splits if b == "0" or not b.startswith("0")]
            pairs = [(a, b or self.output) for a, b in pairs if 1 <= a < self.output >= b and a != b]
            if len(pairs) > 1:
                raise self.library.span.error(f"`{name}` could link two pairs of compartments. Write it as K1T11 is.")
            yield from ((source, target, rate) for source, target in pairs)

    def lines(self) -> Iterator[Line]:
        """The statements for every compartment but the output compartment."""
        for name, slope in zip(self.names, self.slopes(), strict=False):
            yield f"d/dt({name})", slope
        for i, (name, compartment) in enumerate(zip(self.names, self.library.compartments, strict=False), 1):
            if (initial := self.parameters.get(f"A_0({i})")) is not None:
                yield f"initial({name})", replaced(initial, {self.references.starts_system: UNITY}).bare
            elif "INITIALOFF" in compartment.attributes:
                yield f"initial({name})", symbol('"off"')
            for statement, prefix in _DOSE_PARAMETERS.items():
                if (value := self._optional(f"{prefix}{i}")) is not None:
                    yield f"{statement}({name})", value
        if self.library.default_dose != 1:
            yield "dose_into", symbol(f'"{self.names[self.library.default_dose - 1]}"')

    def output_lines(self) -> Iterator[Line]:
        """The statements for the output compartment, which holds a fraction of what the others lose."""
        if not self.pk:
            lost = -total(self.slopes())
        elif "cl" in self.pk:
            lost = self.pk["cl"] * self.concentration
        else:
            lost = self.pk["vmax"] * self.concentration / (self.pk["km"] + self.concentration)
        yield "d/dt(output)", (self._optional("F0", "FO", f"F{self.output}") or UNITY) * lost
        yield "initial(output)", symbol('"off"')
