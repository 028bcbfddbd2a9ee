"""A command from its declared options."""

from collections.abc import Callable
from inspect import Parameter, Signature, signature
from operator import attrgetter
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import cyclopts

import clinfit
from clinfit.cli.output import show
from clinfit.support.options import Declared, Options, declared

Given = dict[str, Any]  # the keywords for a public function
Command = Callable[..., int | None]  # returns the exit status, or None for 0


def flag(help: str) -> cyclopts.Parameter:
    """Describe an option that only chooses how the result is printed, and so has no place in Python."""
    return cyclopts.Parameter(help=help, show_default=False)


Json = Annotated[bool, flag("Print one JSON document instead.")]


def command(options: type[Options]) -> Callable[[Command], Command]:
    """Decorate `run(given, *, flags)`. The command takes the declared options, and then those flags."""
    known = {each.parameter.name: each for each in declared(options)}

    def decorate(run: Command) -> Command:
        _, *flags = signature(run).parameters.values()
        whole = Signature([*map(_on_command_line, known.values()), *flags])

        def adapter(*arguments: Any, **keywords: Any) -> int | None:
            typed = whole.bind(*arguments, **keywords).arguments
            given = {name: _parsed(known[name], value) for name, value in typed.items() if name in known}
            return run(given, **{name: value for name, value in typed.items() if name not in known})

        adapter.__name__, adapter.__doc__ = run.__name__, options.__doc__
        adapter.__signature__ = whole  # type: ignore[attr-defined]
        adapter.__annotations__ = {name: parameter.annotation for name, parameter in whole.parameters.items()}
        return adapter

    return decorate


def result_command(function: str, options: type[Options]) -> Command:
    """The command that prints the result of a public function, such as `risk.fit`, as text or as JSON."""
    variadic = [parameter.name for parameter, option in declared(options) if option.variadic]

    def run(given: Given, *, json: Json = False) -> int:
        arguments = [given.pop(name) for name in variadic]
        return show(attrgetter(function)(clinfit)(*arguments, **given), json)

    run.__name__ = function.rpartition(".")[2]
    return command(options)(run)


def _on_command_line(declaration: Declared) -> Parameter:
    parameter, option = declaration
    described = cyclopts.Parameter(
        help=option.help,
        allow_leading_hyphen=option.allows_hyphen,
        negative=option.opposite or (),
        show_default=False if parameter.default is False else None,
    )
    if option.group:  # Cyclopts would take None for no group at all, and leave the option out of the help
        described = cyclopts.Parameter.combine(described, cyclopts.Parameter(group=option.group))
    kind = list[str] if option.repeated else parameter.annotation if _is_scalar(parameter.annotation) else str
    parameter = parameter.replace(annotation=Annotated[kind, described])
    if parameter.kind is Parameter.KEYWORD_ONLY or option.named:
        return parameter
    return parameter.replace(kind=Parameter.POSITIONAL_ONLY)


def _is_scalar(annotation: Any) -> bool:
    """Whether it is a number, a flag or a choice, which Cyclopts converts for us."""
    if get_origin(annotation) in (Union, UnionType):
        return all(map(_is_scalar, get_args(annotation)))
    return annotation in (int, float, bool, NoneType) or get_origin(annotation) is Literal


def _parsed(declaration: Declared, value: Any) -> Any:
    parameter, option = declaration
    if option.parse is None or value is None:
        return value
    return option.parse(f"--{parameter.name.replace('_', '-')}", value)
