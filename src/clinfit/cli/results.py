"""The commands that only print their function's result. Each imports its options when it is asked for."""

from pkgutil import resolve_name

from clinfit.cli.adapter import Command, result_command

_OPTIONS = {
    "build": "clinfit.population.build.options:BuildOptions",
    "compare": "clinfit.population.check.options:CompareOptions",
    "contrast": "clinfit.population.contrast.options:ContrastOptions",
    "dose": "clinfit.population.dose.options:DoseOptions",
    "inspect": "clinfit.inspection.options:InspectOptions",
    "study": "clinfit.population.study.options:StudyOptions",
    "table": "clinfit.population.table.options:TableOptions",
}


def __getattr__(name: str) -> Command:
    if name not in _OPTIONS:
        raise AttributeError(name)
    return result_command(name, resolve_name(_OPTIONS[name]))
