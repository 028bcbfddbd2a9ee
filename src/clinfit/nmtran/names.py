"""The model's name for each THETA, ETA, EPS and compartment: the stream's own label, where it has a usable one."""

import re
from collections import Counter
from dataclasses import dataclass

from clinfit.nmtran.initials import VarianceBlock, placed
from clinfit.nmtran.source import word_list
from clinfit.nmtran.stream import ControlStream

_OF_THE_LANGUAGE = word_list("""
    t pi and or not rules dose_into row_time time_since_dose last_dose output concentration first_record prior fix
    start lower upper censor latent F Y SD MIXNUM MIXEST NEWIND
""")
_NUMBERING = re.compile(r"^\W*((TH|THETA|ETA|OM|OMEGA|EPS|SIG|SIGMA)\W*)?\d+(?![^\W_])", re.IGNORECASE)
_MOST_WORDS, _LONGEST = 4, 30


@dataclass(frozen=True)
class ModelNames:
    thetas: list[str]
    etas: list[str]
    epsilons: list[str]  # of their sds
    compartments: list[str]  # with the output compartment last
    taken: frozenset[str]

    def sd(self, kind: str, index: int) -> str:
        return f"sd({self.etas[index]}|ID)" if kind == "OMEGA" else self.epsilons[index]

    def correlation(self, kind: str, first: int, second: int) -> str:
        if kind == "OMEGA":
            return f"cor({self.etas[first]},{self.etas[second]}|ID)"
        return f"cor_{self.epsilons[first].removeprefix('sd_')}_{self.epsilons[second].removeprefix('sd_')}"


def unused_name(name: str, taken: set[str]) -> str:
    """The name, with a number if it is taken. It is taken from now on."""
    found = next(each for n in range(1, len(taken) + 2) if (each := name if n == 1 else f"{name}_{n}") not in taken)
    taken.add(found)
    return found


def names_of(stream: ControlStream) -> ModelNames:
    targets = Counter(line.terms[0].detail for line in stream.assignments())
    taken = {*targets, *stream.columns, *_OF_THE_LANGUAGE}
    own = [] if stream.library is None else [each.name.lower() for each in stream.library.compartments]
    compartments = [unused_name(x if re.fullmatch(r"[a-z]\w*", x) else f"comp{i}", taken) for i, x in enumerate(own, 1)]
    aliases = _aliases(stream, targets)

    def chosen(kind: str, labels: list[str], prefix: str) -> list[str]:
        names, words = [], [_as_name(label) for label in labels]
        for index, word in enumerate(words, 1):
            word = word if words.count(word) == 1 else ""
            if (alias := aliases.get((kind, index))) and word in ("", alias):
                names.append(alias)
            elif word and (word in taken or kind == "EPS"):
                names.append(unused_name(prefix + word, taken))
            else:
                names.append(unused_name(word or f"{prefix if kind == 'EPS' else ''}{kind}{index}", taken))
        return names

    initials = stream.initials
    thetas = chosen("THETA", [theta.label for theta in initials.thetas], "theta_")
    etas, epsilons = chosen("ETA", _labels(initials.omegas), "eta_"), chosen("EPS", _labels(initials.sigmas), "sd_")
    return ModelNames(thetas, etas, epsilons, [*compartments, "output"], frozenset(taken))


def _labels(blocks: list[VarianceBlock]) -> list[str]:
    """A block that repeats another has its labels, with its own number among the repeats."""
    return [
        f"{name}_{(first - origin) // len(block) + 1}" if block.is_same and (name := _as_name(label)) else label
        for block, first, origin in placed(blocks)
        for label in block.labels
    ]


def _aliases(stream: ControlStream, targets: Counter[str]) -> dict[tuple[str, int], str]:
    """The variables that are only ever one THETA or ETA, as TVCL is after `TVCL = THETA(1)`."""
    aliases: dict[tuple[str, int], str] = {}
    for line in (line for code in stream.code.values() for line in code.lines if line.kind == "="):
        left, right = line.terms
        is_plain = targets[left.detail] == 1 and not left.args and not left.detail.startswith("MU_")
        if is_plain and right.detail in ("THETA", "ETA") and [arg.op for arg in right.args] == ["number"]:
            aliases.setdefault((right.detail, int(right.args[0].detail)), left.detail)
    return aliases


def _as_name(label: str) -> str:
    """`3 - CL (L/h)` as `CL`, and `[CL~WT]` as `CL_WT`. Empty if that leaves no name."""
    parts = (re.split(r"\s\(|[,:=]", _NUMBERING.sub("", part).strip())[0] for part in label.split(";"))
    words = next(filter(None, (re.findall(r"[A-Za-z0-9]+", part) for part in parts)), [])
    name = "_".join(words[:_MOST_WORDS])
    is_flag = re.fullmatch(r"\[[APF]\]", label.strip(), re.IGNORECASE)  # which tells a front end how to print it
    return "" if is_flag or len(name) > _LONGEST or name[:1].isdigit() else name
