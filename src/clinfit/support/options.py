"""A command's options, declared once for Python, the command line and the help of both.

    @dataclass(frozen=True)
    class PredictOptions(Options):
        '''Predict a table's rows from a fit.'''

        fit: Annotated[PathLike, Option("A saved fit.")]
        _: KW_ONLY
        draws: Annotated[int, Option("How many draws to use.", check=whole(2))] = 1000

    @takes(PredictOptions)
    def predict(options: PredictOptions) -> DataFrame: ...

A module of options imports nothing heavy, so that `--help` is quick. A type that would be heavy goes in quotes.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import MISSING, dataclass, fields
from functools import wraps
from inspect import Parameter, Signature, get_annotations
from numbers import Integral
from types import NoneType, UnionType
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Literal,
    NamedTuple,
    ParamSpec,
    TypeAlias,
    TypeVar,
    Union,
    get_args,
    get_origin,
)

from clinfit.support.errors import ClinfitError, did_you_mean, finite_number
from clinfit.support.files import PathLike, about_to_write, check_outputs
from clinfit.support.keywords import refuse_unknown_keywords
from clinfit.support.processes import refuse_broken_fork

if TYPE_CHECKING:
    from distributed import Client

Check = Callable[[str, Any], object]  # takes an option's name and a value that was given; raises ClinfitError
Cluster: TypeAlias = Union[str, "Client", None]  # a scheduler's address, or a client; None is this machine
Names = str | Sequence[str] | None  # a list, or text with commas

Arguments = ParamSpec("Arguments")
Given = TypeVar("Given", bound="Options")
Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Option:
    """All that is said of an option beside its type and default. A `Literal` type is checked as well.

    The command line takes numbers, flags and choices by their type, and anything else as text.
    """

    help: str
    check: Check | None = None
    is_output: bool = False  # a file to write, which is checked before the work starts
    variadic: bool = False  # in Python, all the positional arguments
    # The rest is for the command line.
    repeated: bool = False  # may be given several times, and is then a list of texts
    parse: Callable[[str, Any], Any] | None = None  # takes the flag and what was typed; returns Python's form
    named: bool = False  # an argument that may be given by its name too
    allows_hyphen: bool = False  # the value may start with one
    opposite: str | None = None  # the flag that sets it to False
    group: str | None = None  # its heading in the help


class Declared(NamedTuple):
    """One option: its parameter in a signature, and what its `Option` says."""

    parameter: Parameter
    option: Option


@dataclass(frozen=True)
class Options:
    """The base of every command's options. Override `__post_init__` to refuse those that do not go together."""

    def __post_init__(self) -> None:
        outputs = {}
        others: list[object] = []
        for parameter, option in declared(type(self)):
            name, value = parameter.name, _as_declared(parameter, getattr(self, parameter.name))
            object.__setattr__(self, name, value)
            if value is None and parameter.default is None:
                continue
            if choices := list(_choices(parameter.annotation)):
                one_of(choices)(name, value)
            if option.check is not None:
                option.check(name, value)
            if option.is_output and value is not None:
                outputs[name] = value
            else:
                others += _leaves(value)
        check_outputs(outputs, others)


def _leaves(value: object) -> list[object]:
    """Files may come in lists, and in dicts that name them."""
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in _leaves(item)]
    return list(value.values()) if isinstance(value, dict) else [value]


def declared(options: Any) -> list[Declared]:
    """The arguments in their order, then the class's own options, then those that it inherits."""
    order = [name for base in options.__mro__ for name in get_annotations(base)]
    found = []
    for field in sorted(fields(options), key=lambda field: (field.kw_only, order.index(field.name))):
        annotation, *_, option = get_args(field.type)
        kind = Parameter.KEYWORD_ONLY if field.kw_only else Parameter.POSITIONAL_OR_KEYWORD
        default = Parameter.empty if field.default is MISSING else field.default
        found.append(Declared(Parameter(field.name, kind, default=default, annotation=annotation), option))
    return found


def takes(options: Callable[Arguments, Given]) -> Callable[[Callable[[Given], Answer]], Callable[Arguments, Answer]]:
    """Turn a function of one `Options` into the public one, whose signature and help are those of the options."""
    known = declared(options)
    parameters = [each.replace(kind=Parameter.VAR_POSITIONAL) if option.variadic else each for each, option in known]

    def decorate(run: Callable[[Given], Answer]) -> Callable[Arguments, Answer]:
        @wraps(run)
        def public(*arguments: Any, **keywords: Any) -> Answer:
            refuse_unknown_keywords(run.__name__, keywords, [parameter.name for parameter in parameters])
            refuse_broken_fork()
            given = options(*([arguments] if known[0].option.variadic else arguments), **keywords)
            outputs = [getattr(given, parameter.name) for parameter, option in known if option.is_output]
            with about_to_write(list(filter(None, outputs))):
                return run(given)

        lines = [f"{parameter.name}: {option.help}" for parameter, option in known]
        public.__doc__ = "\n\n".join([options.__doc__ or "", run.__doc__ or "", "\n".join(lines)])
        public.__signature__ = Signature(parameters, return_annotation=run.__annotations__["return"])  # type: ignore[attr-defined]
        return public

    return decorate


def _as_declared(parameter: Parameter, value: Any) -> Any:
    """The value in its declared type, as the command line would give it, so that it can be saved and loaded again."""
    annotation = parameter.annotation
    kinds = set(get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation])
    if value is None and parameter.default is not Parameter.empty:
        return None if NoneType in kinds else parameter.default
    if getattr(value, "ndim", None) == 0:  # one of NumPy's scalars
        value = value.item()
    kind, *others = kinds - {NoneType}
    if others or type(value) is kind:
        return value
    if kind is bool and value not in (0, 1):
        raise ClinfitError(f"{parameter.name} must be True or False, not `{value}`.")
    if kind in (int, float):
        value = finite_number(parameter.name, value)
        if kind is int and not value.is_integer():
            raise ClinfitError(f"{parameter.name} must be a whole number, not `{value}`.")
    return kind(value) if kind in (bool, int, float, str) and isinstance(value, int | float) else value


def _choices(annotation: Any) -> Iterator[str]:
    for part in (annotation, *get_args(annotation)):
        if get_origin(part) is Literal:
            yield from get_args(part)


def one_of(choices: Sequence[str]) -> Check:
    def check(name: str, value: Any) -> None:
        if value not in choices:
            hint = did_you_mean(str(value), choices)
            raise ClinfitError(f"{name} must be one of {', '.join(choices)}, not `{value}`.{hint}")

    return check


def whole(least: int, most: float = math.inf) -> Check:
    def check(name: str, value: Any) -> None:
        if not isinstance(value, Integral):
            raise ClinfitError(f"{name} must be a whole number, not `{value}`.")
        if not least <= int(value) <= most:
            allowed = f"at least {least:,}" if most == math.inf else f"from {least:,} to {most:,}"
            raise ClinfitError(f"{name} must be {allowed}, not {int(value):,}.")

    return check


def between(least: float, most: float) -> Check:
    def check(name: str, value: Any) -> None:
        if not least <= finite_number(name, value) <= most:
            raise ClinfitError(f"{name} must be from {least:g} to {most:g}, not {value}.")

    return check


def share(name: str, value: Any) -> None:
    if not 0 < finite_number(name, value) < 1:
        raise ClinfitError(f"{name} must lie between 0 and 1, not {value}.")


def items(given: object, separator: str = ",") -> list[Any]:
    """A list as it is, the parts of a text that holds several, or one value alone."""
    if isinstance(given, str):
        return [part.strip() for part in given.split(separator) if part.strip()]
    return [] if given is None else list(given) if isinstance(given, Iterable) else [given]


def named_numbers(flag: str, typed: list[str]) -> dict[str, float]:
    """Read NAME=NUMBER. A name may hold `=` itself, as `CL[sex=M]` does, so the last one divides."""
    values = {}
    for item in typed:
        name, _, value = item.rpartition("=")
        try:
            values[name.strip()] = float(value)
        except ValueError:
            name = ""
        if not name:
            raise ClinfitError(f"{flag} takes NAME=NUMBER, not `{item}`.")
    return values


def named_texts(flag: str, typed: list[str]) -> dict[str, str]:
    """Read NAME=VALUE, where the value may be a label."""
    values: dict[str, str] = {}
    for item in typed:
        name, _, value = (part.strip() for part in item.partition("="))
        if not (name and value):
            raise ClinfitError(f"{flag} takes NAME=VALUE, not `{item}`.")
        if values.setdefault(name, value) != value:
            raise ClinfitError(f"{flag} gives `{name}` two values.")
    return values


Level = Annotated[float, Option("The width of intervals.", share)]
Seed = Annotated[int | None, Option("Makes the run repeatable, on any number of threads.", whole(0))]
Threads = Annotated[int | None, Option("How many cores to use; all by default.", whole(1))]
Scheduler = Annotated[Cluster, Option("The Dask scheduler to run the replicates on, such as tcp://HOST:8786.")]
Report = Annotated[PathLike | None, Option("Write an HTML page here, with the plots.", is_output=True)]


@dataclass(frozen=True)
class ColumnComparison:
    """The two values of a column that are compared."""

    name: str
    test: str
    reference: str

    @classmethod
    def of(cls, text: str) -> "ColumnComparison":
        name, _, values = text.partition("=")
        parts = [part.strip() for part in (name, *values.split("/"))]
        if len(parts) != 3 or not all(parts):
            raise ClinfitError(f"compare takes COLUMN=TEST/REFERENCE, such as FORM=T/R; not `{text}`.")
        return cls(*parts)
