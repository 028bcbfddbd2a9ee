"""`clinfit.example`."""

import os
from dataclasses import dataclass
from pathlib import Path

from clinfit.examples.options import ExampleOptions
from clinfit.support.errors import ClinfitError, did_you_mean
from clinfit.support.files import create_file
from clinfit.support.options import takes

_HERE = Path(__file__).parent
# A wheel holds the repository's folder inside the package.
FOLDER = _HERE / "files" if (_HERE / "files").is_dir() else _HERE.parents[2] / "examples"


@dataclass(frozen=True)
class Example:
    about: str
    command: str


# An example's files are those whose names start with its own.
EXAMPLES = {
    "theophylline": Example(
        "A population model of one oral dose each in 12 subjects (Upton's study)",
        "clinfit fit theophylline.model theophylline.csv",
    ),
    "run1": Example("A NONMEM control stream and its data (simulated)", "clinfit fit run1.mod"),
    "infusions": Example(
        "Dosing records, and a new patient to dose (simulated)",
        "clinfit fit infusions.model infusions.csv --out infusions.nc",
    ),
    "seizures": Example(
        "Dosing records with two competing events, and regimens to compare (simulated)",
        "clinfit fit seizures.model seizures.csv --method ml --out seizures.nc",
    ),
    "decay": Example("Exponential decay (simulated)", "clinfit fit decay.model decay.csv"),
    "lagged_curve": Example(
        "Three exponentials after a lag (simulated)", "clinfit fit lagged_curve.model lagged_curve.csv"
    ),
    "trial": Example(
        "The design of a trial to plan (invented)", "clinfit study trial.model trial_design.csv --replicates 20"
    ),
    "trauma": Example(
        "Counts with missing values, for a causal network (synthetic)",
        "clinfit network learn trauma_synthetic.csv --count n --order A,X,Z,S",
    ),
    "birthwt": Example(
        "Low birth weight, for a risk score (Hosmer and Lemeshow)",
        'clinfit risk fit birthwt.csv "low ~ age + lwt + factor(race) + smoke + ht + ui"',
    ),
    "registry": Example(
        "Times to relapse in twelve hospitals, for a Cox score (simulated)",
        "clinfit risk fit registry.csv \"Surv(years, ending == 'relapse') ~ age + log(size) + grade\" --horizon 5 "
        "--competing \"ending == 'death'\"",
    ),
}


@takes(ExampleOptions)
def example(options: ExampleOptions) -> list[Path]:
    """Returns the paths of the example's files."""
    name, folder = options.name, Path(options.folder).expanduser()
    if name not in EXAMPLES:
        fault = f"There is no example `{name}`.{did_you_mean(name, EXAMPLES)}" if name else "Name an example."
        raise ClinfitError(f"{fault} The examples are {', '.join(EXAMPLES)}.")
    contents = {folder / path.name: path.read_bytes() for path in sorted(FOLDER.glob(f"{name}*"))}
    lacking = {path: content for path, content in contents.items() if not _holds(path, content)}
    if taken := [str(path) for path in lacking if os.path.lexists(path)]:
        raise ClinfitError(
            f"Nothing was written, because that would overwrite {' and '.join(taken)}. Choose another --folder."
        )
    for path, content in lacking.items():
        create_file(path, content)
    return list(contents)


def _holds(path: Path, content: bytes) -> bool:
    try:
        return path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content
    except OSError:
        return False
