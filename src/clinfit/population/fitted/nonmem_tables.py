"""A control stream's $TABLE files, and the folder that takes them without touching a run of NONMEM's."""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import numpy as np

from clinfit.engine.density.layout import Layout
from clinfit.engine.density.pointwise import Pointwise
from clinfit.engine.density.prepared import bind_table
from clinfit.engine.model.model import Model
from clinfit.engine.model.observations.observations import response_rows, sample_rows
from clinfit.engine.model.reading.binding import ModelOptions
from clinfit.nmtran.stream import ControlStream
from clinfit.nmtran.tasks import TableRequest
from clinfit.nmtran.translation import translated
from clinfit.records.records import subjects_of
from clinfit.support.errors import ClinfitError
from clinfit.support.files import PathLike, protect, read_bytes, write_text, writing
from clinfit.support.messages import note
from clinfit.support.text import listed
from clinfit.tables import Table

_MANIFEST = "written-by-clinfit.sha256"  # the files that clinfit wrote there, which are all that it may replace
_APPENDED = ("DV", "PRED", "RES", "WRES")
_SEPARATORS = {"S": " ", "T": "\t", ",": ",", "C": ",", "Q": ","}

Columns = Mapping[str, Callable[[], np.ndarray]]  # each item's values by row, worked out only if a table lists it


class RunFolder:
    """The folder of `--tables`. It may not be the control stream's, and only clinfit's own files are replaced."""

    def __init__(self, folder: PathLike, stream: ControlStream, names: Sequence[str]) -> None:
        self.path = Path(folder).expanduser()
        if stream.folder is not None and self.path.is_dir() and self.path.samefile(stream.folder):
            raise ClinfitError("--tables needs a folder of its own, and this one holds the control stream.")
        manifest = self.path / _MANIFEST
        protect([self.path, manifest, *(self.path / name for name in names)], "written by --tables too")
        lines = read_bytes(manifest).decode(errors="replace").splitlines() if manifest.is_file() else []
        self._digests = {name: digest for digest, _, name in (line.partition("  ") for line in lines)}
        for name in names:
            file = self.path / name
            if file.is_symlink() or (file.exists() and self._digests.get(name) != _digest(read_bytes(file))):
                raise ClinfitError(f"{file} was not written by clinfit, or has changed since. Choose another folder.")
        with writing(folder):
            self.path.mkdir(parents=True, exist_ok=True)

    def write(self, files: Mapping[str, str]) -> None:
        for name, text in files.items():
            write_text(self.path / name, text)
            self._digests[name] = _digest(text.encode())
            write_text(self.path / _MANIFEST, "".join(f"{digest}  {own}\n" for own, digest in self._digests.items()))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def run_name(model: PathLike) -> str:
    return "run" if "\n" in str(model) else Path(model).stem


@dataclass(frozen=True)
class TableFile:
    """One $TABLE record. `items` pairs each label with the item that it shows."""

    name: str
    items: list[tuple[str, str]]
    sorted_by: list[str]
    excluded_by: list[str]
    options: Mapping[str, str | None]
    style: str  # such as s1PE11.4

    def text(self, columns: Mapping[str, np.ndarray], subject: np.ndarray, number: int, is_first: bool) -> str:
        separator, width, spec = _number_format(self.style)
        items, options = self.items, self.options
        is_kept = np.all([subject >= 0, *(columns[item] == 0 for item in self.excluded_by)], axis=0)
        opens, closes = np.diff(subject, prepend=-1) != 0, np.diff(subject, append=-1) != 0
        if any(option.startswith("FIRST") for option in options):
            is_kept &= opens | closes if "FIRSTLASTONLY" in options else opens
        elif "LASTONLY" in options:
            is_kept &= closes
        rows = np.flatnonzero(is_kept)
        rows = rows[np.lexsort([rows, *(columns[item][rows] for item in reversed(self.sorted_by))])]
        lead, lines = separator if separator == " " else "", []
        if "NOHEADER" not in options and (is_first or "ONEHEADERALL" not in options):
            lines += [] if "NOTITLE" in options else [f"TABLE NO.{number:3d}"]
            labels = separator.join(label.ljust(width if separator == " " else 0) for label, _ in items)
            lines += [] if "NOLABEL" in options else [(lead + labels).rstrip()]
        pattern = lead + separator.join([f"%{width}{spec}"] * len(items))
        values = np.transpose([columns[item][rows] + 0.0 for _, item in items])
        lines += [(pattern % tuple(row)).replace("NAN", "NaN") for row in values]
        return "\n".join(lines) + "\n"


def _number_format(style: str) -> tuple[str, int, str]:
    found = re.fullmatch(r"([ST,CQ]?)(?:1P)?([EFG])(\d{1,2})\.(\d{1,2})(?:E\d)?", style.upper().strip("\"'"))
    if found is None:
        raise ClinfitError(f"clinfit cannot write FORMAT={style}. Give one such as s1PE11.4 or ,F12.5.")
    return _SEPARATORS[found[1] or "S"], int(found[3]), f".{found[4]}{found[2]}"


def table_files(stream: ControlStream, run: str) -> list[TableFile]:
    """The stream's tables. One with no FILE, which NONMEM prints, is named after the run."""
    files, style = [], "s1PE11.4"
    for number, request in enumerate(stream.tasks.tables, 1):
        options = request.options
        style = options.get("FORMAT") or style  # it holds until another is given
        _number_format(style)
        if "OMITTED" in options:
            continue
        lists: dict[str, list[str]] = {"": [], "BY": [], "EXCLUDE_BY": []}
        current = lists[""]
        for item in _spelt_out(request, stream):
            current = lists.get(item, current)
            current += [] if item in lists else [item]
        record = re.sub(";.*", "", request.span.source[request.span.stop :]).partition("$")[0]
        written = {word.upper(): word for word in reversed(re.findall(r"\w+", record))}
        items = [(item.partition("=")[0], item.rpartition("=")[2]) for item in lists[""]]
        if "NOAPPEND" not in options:
            own_label = {each.name: each.label for each in stream.items}
            items = [pair for pair in items if pair[1] not in _APPENDED[1:]]
            items += [(own_label.get(item, item), item) for item in _APPENDED]
        items = [(written.get(label, label), item) for label, item in items]
        name = PureWindowsPath((options.get("FILE") or f"{run}.table{number}").strip("\"'")).name
        if name in ("", "..", _MANIFEST):
            raise request.span.error("This is not a name that a table's file can have.")
        files.append(TableFile(name, items, lists["BY"], lists["EXCLUDE_BY"], options, style))
    return files


def _spelt_out(request: TableRequest, stream: ControlStream) -> Iterator[str]:
    last = sum(map(len, stream.initials.omegas))
    for item in request.items:
        if found := re.fullmatch(r"ETAS?\((.*)\)", item):
            for part in found[1].replace("LAST", str(last)).split(","):
                if not (ends := re.fullmatch(r"(\d+)(?:(?::|TO)(\d+)(?:BY-?(\d+))?)?", part)):
                    yield item
                    break
                first, final, step = int(ends[1]), int(ends[2] or ends[1]), max(int(ends[3] or 1), 1)
                yield from (f"ETA{i}" for i in range(first, final + 1, step) if i <= last)
                yield from (f"ETA{i}" for i in range(first, final - 1, -step) if first > final and i <= last)
        else:
            yield item


class TableWriter:
    """Fills the tables from the data, the code's variables and the effects, at given values of a model."""

    def __init__(self, stream: ControlStream, files: Sequence[TableFile], model: Model, options: ModelOptions) -> None:
        self.stream, self.files, self.model = stream, files, model
        named = [x.upper() for file in files for x in (*np.ravel(file.items), *file.sorted_by, *file.excluded_by)]
        named = _translatable(stream, model.table, named)
        self.translation = translation = translated(stream, model.table, shown=["Y", *named])
        # This model has the same parameters and effects, and also the variables that only the tables need.
        wanted = {key: value for key, value in translation.variables.items() if key in ("Y", *named)}
        text = translation.text + "".join(f"`shown {key}` = {value}\n" for key, value in wanted.items())
        shown = bind_table(text, model.table, options, needs_response=False)
        self._variables = {key: shown.individual[f"shown {key}"] for key in wanted}
        self._shown, self._pointwise = shown, Pointwise(Layout(shown), list(self._variables.values()))
        self._has_written = False
        pairs = zip(model.responses, response_rows(model), strict=True)
        is_normal = np.any([rows & response.law.distribution.is_gaussian for response, rows in pairs], axis=0)
        self._has_residual = is_normal & sample_rows(model)

    def etas(self, effects: np.ndarray) -> np.ndarray:
        """The effects by ETA and subject's code; 0 for one that the model does not have."""
        own = {effect.coefficient: effects[where] for effect, where in self.model.effect_slices.items()}
        none = np.zeros(len(subjects_of(self.model.table).levels))
        return np.array([own.get(name or "", none) for name in self.translation.etas]).reshape(-1, len(none))

    def variables(self, parameters: np.ndarray, effects: np.ndarray, is_typical: bool = False) -> dict[str, np.ndarray]:
        """The code's variables on every row, with each EPS at 0. Those of a typical subject are for its own class."""
        by_name = dict(zip((each.name for each in self.model.free), parameters, strict=True))
        slices = {effect.name: where for effect, where in self.model.effect_slices.items()}
        parts = [np.where(is_typical and e.is_shown, 0.0, effects[slices[e.name]]) for e in self._shown.effects]
        values = np.array([by_name[each.name] for each in self._shown.free]), np.concatenate([np.zeros(0), *parts])
        return dict(zip(self._variables, self._pointwise.at(*values), strict=True))

    def texts(self, parameters: np.ndarray, effects: np.ndarray, more: Columns) -> dict[str, str]:
        """Each file's text. `more` has the items that the caller works out, and any DV in place of the table's."""
        columns = self._columns(parameters, effects, more)
        subject, texts = subjects_of(self.model.table).codes, dict[str, str]()
        for number, file in enumerate(self.files, 1):
            text = file.text(columns, subject, number, is_first=not self._has_written)
            texts[file.name] = texts.get(file.name, "") + text
        self._has_written = True
        return texts

    def _columns(self, parameters: np.ndarray, effects: np.ndarray, more: Columns) -> dict[str, np.ndarray]:
        table, variables = self.model.table, self.variables(parameters, effects)
        own = {label: _data_item(table, name) for label, name in self.stream.columns.items() if table.find(name)}
        own |= {label: more["DV"]() for label, name in self.stream.columns.items() if name == "DV" and "DV" in more}
        own |= {f"ETA{i}": eta[subjects_of(table).codes] for i, eta in enumerate(self.etas(effects), 1)}
        typical, is_observed = self.variables(parameters, effects, is_typical=True)["Y"], self._has_residual
        special = dict.fromkeys(("PRED", "NPRED", "PREDI"), typical)
        special |= dict.fromkeys(("RES", "NRES", "RESI"), np.where(is_observed, own["DV"] - typical, 0))
        special |= dict.fromkeys(("CIPRED", "CIPREDI", "IPRD"), variables["Y"])
        special |= dict.fromkeys(("CIRES", "CIRESI", "IRS"), np.where(is_observed, own["DV"] - variables["Y"], 0))
        known, lacking = special | variables | own, {}
        for file in self.files:
            for label, item in (*file.items, *((x, x) for x in (*file.sorted_by, *file.excluded_by))):
                if (name := next((x for x in (item, label.upper()) if x in known or x in more), None)) is None:
                    if label not in [own_label for own_label, _ in file.items]:
                        raise ClinfitError(f"clinfit cannot work out `{label}`, which chooses or sorts a table's rows.")
                    lacking[item] = label  # it keeps its column, since Pharmpy finds the others by their places
                else:
                    known[item] = known[name] if name in known else more[name]()
        if lacking and not self._has_written:
            note(f"The tables hold NaN for {listed(list(lacking.values()))}, which clinfit does not work out.")
        return known | dict.fromkeys(lacking, typical * np.nan)


def _translatable(stream: ControlStream, table: Table, items: list[str]) -> list[str]:
    """The items without the variables whose code cannot be translated. No estimate depends on those."""
    try:
        translated(stream, table, shown=items)
    except ClinfitError:
        half = len(items) // 2
        return _translatable(stream, table, items[:half]) + _translatable(stream, table, items[half:]) if half else []
    return items


def _data_item(table: Table, name: str) -> np.ndarray:
    if name == table.roles.subject:  # an ID that returns has its count after it, and one that is text has no number
        subjects = subjects_of(table)
        labels = [label.partition(" (")[0] for label in subjects.levels]
        is_numbered = all(re.fullmatch(r"-?[\d.]+", label) for label in labels)
        return np.array(labels, dtype=float)[subjects.codes] if is_numbered else subjects.codes + 1.0
    return np.nan_to_num(table.times(name) if name == table.roles.time else table.numbers(name))
