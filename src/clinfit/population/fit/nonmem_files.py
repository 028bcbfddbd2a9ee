"""A fit of a control stream as the files of a NONMEM run, for Pharmpy, xpose and their like to read."""

import math
import os
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from statistics import NormalDist

import numpy as np

from clinfit.engine.density.layout import Expansion, Layout
from clinfit.engine.density.subject_kernels import MOST_SAMPLES
from clinfit.engine.density.subjects import SubjectEffects
from clinfit.engine.inference.estimation import Estimation
from clinfit.engine.inference.focei.approximations import APPROXIMATIONS, FOCEI, MOST_EFFECTS
from clinfit.engine.inference.summaries import PointSummary
from clinfit.nmtran.estimates import METHOD_TITLES, NO_ERROR
from clinfit.nmtran.stream import ControlStream
from clinfit.population.check.examination import Examination
from clinfit.population.fit.nonmem_residuals import WeightedResiduals
from clinfit.population.fitted.fitted import Fitted
from clinfit.population.fitted.nonmem_estimates import NonmemRow, covariance_of
from clinfit.population.fitted.nonmem_tables import Columns, RunFolder, TableWriter, run_name, table_files
from clinfit.population.fitted.page import verdict
from clinfit.records.records import subjects_of
from clinfit.support.files import PathLike
from clinfit.tables import Data

_PROBLEM = "Problem=1 Subproblem=0 Superproblem1=0 Iteration1=0 Superproblem2=0 Iteration2=0"
_FINAL = -1_000_000_000  # the iteration of the estimates; the rows below it are numbered on downwards
_BATCHES = 32  # of importance samples, for each subject's marginal likelihood
_DATA_PATH = re.compile(r"""(^[ \t]*\$(?:DAT|INFI)\w*\s+)("[^"]*"|'[^']*'|[^\s;,]+)""", re.IGNORECASE | re.MULTILINE)
_ZERO = NonmemRow(0.0, math.nan, True, sd_or_correlation=0.0, sd_or_correlation_se=math.nan)


class RunFiles:
    """The files of `fit --tables`. This is made before the fit, so that an unsuitable folder is refused at once."""

    def __init__(self, folder: PathLike, model: PathLike, stream: ControlStream) -> None:
        self.stream, self.name = stream, run_name(model)
        self.tables = table_files(stream, self.name)
        own = [f"{self.name}.{suffix}" for suffix in ("mod", "lst", "ext", "phi", "cov")]
        self.folder = RunFolder(folder, stream, [*own, *(table.name for table in self.tables)])

    def write(self, fitted: Fitted, found: Estimation, data: Data | None, threads: int | None) -> None:
        """Write every file. The control stream's copy lies in another folder, so it gets the data's whole path."""
        run = _Run(fitted, TableWriter(self.stream, self.tables, fitted.model, fitted.prepared.options), threads)
        path = Path(data).expanduser() if isinstance(data, str | os.PathLike) else self.stream.data_path
        named = f'"{path.resolve()}"' if re.search(r"[\s,;=()]", str(path.resolve())) else str(path.resolve())
        control = _DATA_PATH.sub(lambda found: found[1] + named, self.stream.text, count=1)
        files = {"mod": control, "lst": run.listing(control), "ext": run.ext(), "phi": run.phi(), "cov": run.cov(found)}
        tables = run.writer.texts(fitted.typical_parameters, run.effects, run.columns()) if self.tables else {}
        self.folder.write({f"{self.name}.{suffix}": text for suffix, text in files.items()} | tables)


def _line(first: Sequence[object], values: Iterable[float], objective: float | None = None) -> str:
    last = "" if objective is None else f" {objective + 0.0:21.14f}"
    return "".join(f"{each:>13}" for each in first) + "".join(f" {x + 0.0:12.5E}" for x in values) + last


def _table(title: str, labels: Sequence[str], lines: Iterable[str]) -> str:
    heading = " " + " ".join(label.ljust(12) for label in labels).rstrip()
    return "\n".join([f"TABLE NO.     1: {title}: {_PROBLEM}", heading, *lines]) + "\n"


class _Run:
    def __init__(self, fitted: Fitted, writer: TableWriter, threads: int | None) -> None:
        assert fitted.nonmem is not None
        self.fitted, self.writer, self.threads = fitted, writer, threads
        self.examination, self.method = Examination(fitted, threads=threads), fitted.provenance.method
        self.effects, self.title = self.examination.effects, METHOD_TITLES.get(self.method, METHOD_TITLES["focei"])
        self.rows = {name: fitted.nonmem.estimates.get(name, _ZERO) for name in writer.translation.elements}
        self.subject = subjects_of(fitted.model.table)
        self.has_errors = any(math.isfinite(row.se) for row in self.rows.values())

    @cached_property
    def objective(self) -> float:
        """The fit's objective or, where it has none, as in a posterior, the one at its central values."""
        summary = self.fitted.summary
        own = summary.objective if isinstance(summary, PointSummary) else None
        return float(self._by_subject[0].sum()) if own is None else own

    def ext(self) -> str:
        rows = self.rows.values()
        errors = [row.se if math.isfinite(row.se) else NO_ERROR for row in rows]
        scaled = [0.0 if row.sd_or_correlation_se is None else row.sd_or_correlation_se for row in rows]
        below = {
            1: errors if self.has_errors else None,
            4: [row.sd_or_correlation or 0.0 for row in rows],
            5: np.nan_to_num(scaled, nan=NO_ERROR) if self.has_errors else None,
            6: [float(row.fixed) for row in rows],
        }
        lines = [_line([number], [row.estimate for row in rows], self.objective) for number in (0, _FINAL)]
        lines += [_line([_FINAL - number], values, 0) for number, values in below.items() if values is not None]
        title = f"{self.title}: Goal Function=MINIMUM VALUE OF OBJECTIVE FUNCTION"
        return _table(title, ["ITERATION", *self.rows, "OBJ"], lines)

    def cov(self, found: Estimation) -> str:
        covariance = np.nan_to_num(covariance_of(list(self.writer.translation.elements.values()), found))
        lines = [f" {name:12}" + _line([], row) for name, row in zip(self.rows, covariance, strict=True)]
        return _table(self.title, ["NAME", *self.rows], lines if self.has_errors else [])

    @cached_property
    def _by_subject(self) -> tuple[np.ndarray, np.ndarray]:
        """Each subject's share of the objective, and the covariance of its ETAs given its data."""
        fitted, prepared, etas = self.fitted, self.fitted.prepared, self.writer.translation.etas
        approximation = APPROXIMATIONS.get(self.method, FOCEI).suited_to(prepared)
        layout = Layout(
            prepared.model, prepared.likelihood.known, MOST_EFFECTS, self.subject.codes, approximation.expansion
        )
        subjects = SubjectEffects(prepared, layout, approximation.exact_curvature)
        parameters = fitted.typical_parameters
        heights, own = subjects.normal_approximations(parameters, self.effects)
        if self.method in ("importance", "nuts") and own.size:
            same = np.tile(parameters, (_BATCHES, 1)), np.tile(self.effects, (_BATCHES, 1))
            batches = subjects.integrated(*same, self.effects, MOST_SAMPLES, fitted.seed, self.threads, use_drawn=False)
            heights = np.logaddexp.reduce(batches) - math.log(_BATCHES)
        names = [effect.coefficient for _, _, effect in subjects.coordinates.entries]
        chosen = np.array([[name == eta for name in names] for eta in etas], dtype=float).reshape(len(etas), len(names))
        normal_rows = [
            observed.used & (observed.side == 0) & response.law.distribution.is_gaussian
            for response, observed in zip(prepared.model.responses, prepared.observations.by_response, strict=True)
        ]
        constants = math.log(2 * math.pi) * np.bincount(self.subject.codes, np.sum(normal_rows, axis=0))
        is_unobserved = np.bincount(self.subject.codes, prepared.observations.used) == 0
        own[is_unobserved] = heights[is_unobserved] = 0  # as NONMEM leaves them
        return -2 * heights - constants, chosen @ own @ chosen.T

    def phi(self) -> str:
        (objectives, covariances), etas = self._by_subject, self.writer.etas(self.effects).T
        lower = np.tril_indices(etas.shape[1])
        labels = [f"ETA({i + 1})" for i in range(etas.shape[1])]
        labels += [f"ETC({i + 1},{j + 1})" for i, j in zip(*lower, strict=True)]
        first_rows = np.sort(np.unique(self.subject.codes, return_index=True)[1])
        lines = []
        for number, code in enumerate(self.subject.codes[first_rows], 1):
            label = self.subject.levels[code].partition(" (")[0]
            lines.append(_line([number, label], [*etas[code], *covariances[code][lower]], objectives[code]))
        return _table(self.title, ["SUBJECT_NO", "ID", *labels, "OBJ"], lines)

    def columns(self) -> Columns:
        """The items that need more than the code's own variables."""
        examination, tables = self.examination, self.writer.files

        def by_row(values: Iterable[float]) -> np.ndarray:
            rows = np.zeros(len(self.subject.codes))
            rows[examination.data.cells.row] = list(values)
            return rows

        columns = {"OBJI": lambda: self._by_subject[0][self.subject.codes]}
        if self.writer.translation.simulation_refusal is None:
            columns["NPDE"] = lambda: by_row(examination.npde)
            columns["NPD"] = lambda: by_row(map(NormalDist().inv_cdf, examination.prediction_errors.ranks))
        epsilons, by_cholesky = self.writer.stream.initials.sigmas, any("WRESCHOL" in each.options for each in tables)
        residuals = WeightedResiduals(self.fitted, self.effects, sum(map(len, epsilons)), by_cholesky)
        return {**columns, **residuals.columns(APPROXIMATIONS.get(self.method, FOCEI).expansion is Expansion.NONE)}

    def listing(self, control: str) -> str:
        """The few lines of a listing that other programs look for."""
        fitted, now = self.fitted, datetime.now(UTC).strftime("%a %b %d %H:%M:%S UTC %Y")
        seconds, subjects = sum(fitted.provenance.seconds.values()), len(self.subject.levels)
        lines = [
            now,
            f"; Written by clinfit {fitted.provenance.clinfit} in the layout of a listing. NONMEM did not run this.",
            control.rstrip(),
            "",
            "NM-TRAN MESSAGES",
            "1NONLINEAR MIXED EFFECTS MODEL PROGRAM (NONMEM) VERSION 7.5.0 (the layout only)",
            f" PROBLEM NO.:         1\n {self.writer.stream.title}",
            f" TOT. NO. OF OBS RECS: {fitted.data.rows:8d}\n TOT. NO. OF INDIVIDUALS: {subjects:8d}",
            f" #TBLN:      1\n #METH: {self.title}\n #TERM:",
            "0MINIMIZATION SUCCESSFUL" if fitted.converged else "0MINIMIZATION TERMINATED",
            *(f" {line}" for line in (verdict(fitted), *fitted.doubts, *fitted.summary.warnings)),
            f" #TERE:\n Elapsed estimation  time in seconds: {seconds:8.2f}",
            *([" Elapsed covariance  time in seconds:     0.00"] if self.has_errors else []),
            f"1\n #OBJT:** MINIMUM VALUE OF OBJECTIVE FUNCTION **\n #OBJV:** {self.objective:.3f} **",
            f" #CPUT: Total CPU Time in Seconds, {sum(fitted.provenance.cpu_seconds.values()):12.3f}",
            f"Stop Time:\n{now}",
        ]
        return "\n".join(lines) + "\n"
