"""The command line. Each command parses, calls one public function and prints."""

import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter

from clinfit.cli.output import write_out
from clinfit.support.errors import ClinfitError

BAD_INPUT = 2
INTERRUPTED = 130
CLOSED_PIPE = 141

app = App(
    name="clinfit",
    help="From a clinical study's table to a model one can trust.",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)

# A command's module is imported only when it runs. It returns its exit status, or None for 0.
_COMMANDS = {
    "fit": ("fit:fit", "Fit a model to a table."),
    "translate": ("translate:translate", "Print a NONMEM control stream as a clinfit model."),
    "build": ("results:build", "Find a population model for dosing records, or a given model's covariates."),
    "summary": ("summary:summary", "Print a saved fit again."),
    "table": ("results:table", "A report's table of parameters, for one fit or several, as CSV, Word or LaTeX."),
    "predict": ("predict:predict", "Predict rows from a fit, with intervals."),
    "check": ("check:check", "Check a fit against its data, and say what deserves attention."),
    "compare": ("results:compare", "Rank fits of the same observations."),
    "contrast": ("results:contrast", "The average difference and ratio between two settings of a column."),
    "conditional-effects": (
        "conditional_effects:conditional_effects",
        "The typical subject as one or two columns change.",
    ),
    "simulate": ("simulate:simulate", "Simulate a table's rows from a model with given values, or from a fit."),
    "study": ("results:study", "Simulate a design many times and refit: bias, precision, coverage and calibration."),
    "exposure": ("exposure:exposure", "AUC, Cmax, half-life and more from a fitted curve, and ratios of formulations."),
    "regimens": ("regimens:regimens", "Simulate regimens for a population: exposure and the share within a target."),
    "dose": ("results:dose", "Rank doses and intervals for one patient by the chance of meeting a target."),
    "network": ("network:app", "Select a causal network from data with missing values, and ask it questions."),
    "risk": ("risk:app", "Screen variables, build and validate a risk score, and make its calculator."),
    "example": ("example:example", "Write an example's model and data into the current folder."),
    "inspect": ("results:inspect", "Show how a table is read."),
    "nca": ("nca:nca", "Non-compartmental analysis: half-life, peak, areas and clearance without a model."),
}
for _name, (_target, _help) in _COMMANDS.items():
    app.command(f"clinfit.cli.{_target}", name=_name, help=_help)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status. A traceback from here always means a bug."""
    try:
        status = app(arguments, exit_on_error=False) or 0
        write_out("")  # flushes what Cyclopts printed
        return status
    except CycloptsError:
        return BAD_INPUT
    except ClinfitError as error:
        print(f"error: {error}", file=sys.stderr)
        return BAD_INPUT
    except BrokenPipeError:  # the reader, such as `head`, has all that it wants
        return CLOSED_PIPE
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        return INTERRUPTED
