"""What a control stream asks to be done: $ESTIMATION, $COVARIANCE, $TABLE and $SIMULATION."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from clinfit.language.syntax import Span
from clinfit.nmtran.priors import PRIOR_REFUSAL
from clinfit.nmtran.source import ControlRecord, RecordOption, spelt_out, word_list
from clinfit.support.errors import ClinfitError

# Options that steer NONMEM's search, its sampling or its printing, and so leave the objective as it is.
_IDLE_IN_ESTIMATION = word_list("""
    PRINT SIGDIGITS NSIGDIGITS ABORT NOABORT NOHABORT ATOL AUTO BAYES_PHI_STORE CALPHA CINTERVAL CITER CNSAMP
    CONSTRAIN CTYPE DERCONT DF DFS ETABARCHECK NOETABARCHECK ETADER ETASAMPLES ETASTYPE FILE FORMAT DELIM NOFO
    NOCENTERING FPARAFILE GRD GRDQ IACCEPT IACCEPTL IKAPPA ISAMPLE ISAMPEND ISAMPLE_M1 ISAMPLE_M1A ISAMPLE_M1B
    ISAMPLE_M2 ISAMPLE_M3 ISCALE_MAX ISCALE_MIN KAPPA KNUTHSUMOFF MADAPT MAPCOV MAPINTER MAPITER MAPITERS MASSRESET
    MCETA MSFO MUM NBURN NITER NSAMPLE NOCOV NOLABEL NONINFETA NOPRIOR NOSUB NOTITLE NUMDER NUMERICAL NONUMERICAL
    NUTS_BASE NUTS_DELTA NUTS_EPARAM NUTS_GAMMA NUTS_INIT NUTS_MASS NUTS_MAXDEPTH NUTS_OPARAM NUTS_REG NUTS_SPARAM
    NUTS_STEPINTER NUTS_STEPITER NUTS_TERM NUTS_TEST NUTS_TRANSFORM OACCEPT OPTMAP ORDER OSAMPLE_M1 OSAMPLE_M2
    PACCEPT PARAFILE PARAFPRINT PHITYPE POSTHOC NOPOSTHOC PSAMPLE_M1 PSAMPLE_M2 PSAMPLE_M3 PSCALE_MAX PSCALE_MIN
    RANMETHOD REPEAT NOREPEAT REPEAT1 NOREPEAT1 REPEAT2 NOREPEAT2 SADDLE_HESS SADDLE_RESET SEED CLOCKSEED SIGL SIGLO
    SLOW NOSLOW FAST SORT NOSORT STDOBJ THIN THETABOUNDTEST NOTHETABOUNDTEST OMEGABOUNDTEST NOOMEGABOUNDTEST
    SIGMABOUNDTEST NOSIGMABOUNDTEST TBT NOTBT OBT NOOBT SBT NOSBT BOOTDATA LEVCENTER LEVWT
""")
_IDLE_IN_COVARIANCE = word_list("""
    PRINT COMPRESS SLOW NOSLOW FAST TOL ATOL SIGL SIGLO NOFCOV PARAFILE PARAFPRINT THBND SIRNITER SIRCENTER IACCEPT
    IACCEPTL SIRDF RANMETHOD SIRPRINT FILE FORMAT SIRTHBND SIRSEED SIRCLOCKSEED SIRPARAFILE SIRPARAFPRINT PRECOND
    PRECONDS PFCOND PRETYPE FPOSDEF CHOLROFF KNUTHSUMOFF POSDEF RESUME CONDITIONAL UNCONDITIONAL SPECIAL
""")
# Each of these sets one thing, which holds for later $ESTIMATION records too.
_SWITCHES = {
    "INTERACTION": ("interaction", True),
    "NOINTERACTION": ("interaction", False),
    "LAPLACIAN": ("laplace", True),
    "LAPLACE": ("laplace", True),
    "NOLAPLACIAN": ("laplace", False),
    "NOLAPLACE": ("laplace", False),
    "PREDICTION": ("flag", 0),
    "LIKELIHOOD": ("flag", 1),
    "-2LOGLIKELIHOOD": ("flag", 2),
    "-2LLIKELIHOOD": ("flag", 2),
}
_SAMPLERS = ["IMP", "IMPMAP", "SAEM", "ITS", "DIRECT"]
_METHODS = ["0", "1", "ZERO", "CONDITIONAL", *_SAMPLERS, "BAYES", "NUTS"]
_IN_TABLES = word_list("""
    PRINT NOPRINT FILE NOHEADER ONEHEADER ONEHEADERALL NOTITLE NOLABEL FIRSTONLY FIRSTRECORDONLY FIRSTRECONLY
    LASTONLY FIRSTLASTONLY NOFORWARD FORWARD APPEND NOAPPEND FORMAT LFORMAT RFORMAT IDFORMAT NOSUB PARAFILE ESAMPLE
    WRESCHOL SEED CLOCKSEED RANMETHOD VARCALC FIXEDETAS NPDTYPE INTERPTYPE UNCONDITIONAL CONDITIONAL OMITTED
""")
_LIKE_OPTIONS = ("WRES", "NPD")  # NONMEM's own items, which would pass for abbreviations
_IN_SIMULATIONS = word_list("""
    SUBPROBLEMS SUBPROBS NSUBPROBLEMS NSUBPROBS ONLYSIMULATION OMITTED PREDICTION NOPREDICTION TRUE CLOCKSEED
    SOURCE_EPS REQUESTFIRST REQUESTSECOND TTDF BOOTSTRAP REPLACE NOREPLACE STRAT STRATF REWIND NOREWIND SUPRESET
    NOSUPRESET RANMETHOD PARAFILE
""")

ErrorKind = Literal["hessian", "sandwich", "scores", "sir"]


@dataclass(frozen=True)
class TableRequest:
    items: tuple[str, ...]  # such as ID, ETA(1), ETAS(1:LAST), IPRE=CIPRED and BY
    options: dict[str, str | None]  # by their full names
    span: Span


@dataclass(frozen=True)
class SimulationRequest:
    seed: int | None
    subproblems: int
    options: dict[str, str | None]
    span: Span


@dataclass(frozen=True)
class Tasks:
    method: str | None = None
    refusal: ClinfitError | None = None  # why `fit` cannot just do as the stream asks
    is_evaluation: bool = False
    flag: int = 0  # what Y is, as for F_FLAG: a prediction, a likelihood, or -2 times its log
    errors: ErrorKind | None = None
    notes: tuple[str, ...] = ()  # for a fit by that method
    tables: tuple[TableRequest, ...] = ()
    simulation: SimulationRequest | None = None
    prior: Span | None = None

    def refuse_prior(self) -> None:
        """Refuse a stream with $PRIOR, which no method here can estimate."""
        if self.prior is not None:
            raise self.prior.error(PRIOR_REFUSAL)


def tasks_of(records: list[ControlRecord], is_item: Callable[[str], bool]) -> Tasks:
    """`is_item` knows the data items and variables, which a table may list though they look like its options."""
    tasks = _estimation([record for record in records if record.kind == "ESTIMATION"])
    for record in records:
        if record.kind == "COVARIANCE":
            tasks = replace(tasks, errors=_errors(record))
        elif record.kind == "TABLE":
            tasks = replace(tasks, tables=(*tasks.tables, _table(record, is_item)))
        elif record.kind == "SIMULATION":
            tasks = replace(tasks, simulation=_simulation(record))
        elif record.kind == "PRIOR":
            tasks = replace(tasks, prior=record.span)
        elif record.kind == "NONPARAMETRIC":
            tasks = replace(tasks, notes=(*tasks.notes, "$NONPARAMETRIC is not run. All results are parametric."))
    if tasks.simulation is not None:
        reason = (
            "NONMEM would replace DV by simulated values here. Run `clinfit simulate`, or `clinfit study` to refit "
            "them. To fit the file's own DV, name a --method."
        )
        tasks = replace(tasks, refusal=tasks.simulation.span.error(reason))
    return tasks


def _estimation(records: list[ControlRecord]) -> Tasks:
    if not records:
        return Tasks(refusal=ClinfitError("The control stream has no $ESTIMATION. Choose a method with --method."))
    state: dict[str, int] = {}
    method, searches = "0", list[bool]()
    for record in records:
        # The rest of a value such as GRD=TG(1-2):TS(3) is read as further options.
        options = [option for option in record.settings(_takes_a_word) if not option.word.startswith(":")]
        is_new_step = not searches or any(spelt_out(option.word, ["METHOD"]) for option in options)
        for option in options:
            known = ["METHOD", "MAXEVALS", *_SWITCHES, "EONLY", "FNLETA", "OMITTED", *_IDLE_IN_ESTIMATION]
            name = option.chosen(known, "ESTIMATION")
            if name == "METHOD":
                method = _method(option)
            elif name in _SWITCHES:
                state[_SWITCHES[name][0]] = _SWITCHES[name][1]
            elif name in ("MAXEVALS", "EONLY", "FNLETA"):
                state[name] = option.whole_number()
            elif name == "OMITTED":
                state["MAXEVALS"] = 0
        if state.get("FNLETA") == 2:
            raise record.span.error("FNLETA=2 takes each subject's ETAs from a file, and clinfit finds them anew.")
        does_search = not state.get("EONLY") if method in _SAMPLERS else state.get("MAXEVALS") != 0
        searches = [*(searches if is_new_step else searches[:-1]), does_search or method in ("BAYES", "NUTS")]
    try:
        name, notes = _our_method(method, state, records[-1].span)
    except ClinfitError as error:  # --method may name another
        return Tasks(refusal=error, flag=state.get("flag", 0))
    if len(searches) > 1 and name != "importance":
        notes.append("Of the several $ESTIMATION steps, only the last one's method is run, to its own optimum.")
    return Tasks(name, None, not any(searches), state.get("flag", 0), notes=tuple(notes))


def _takes_a_word(option: str) -> bool:
    return spelt_out(option, word_list("METHOD MSFO FILE FORMAT RANMETHOD MATRIX TRUE")) is not None


def _method(option: RecordOption) -> str:
    if (method := spelt_out(option.value or "", _METHODS)) is None:
        raise option.span.error(f"clinfit does not support this METHOD. It has {', '.join(_METHODS)}.")
    return method


def _our_method(method: str, state: dict[str, int], span: Span) -> tuple[str, list[str]]:
    if method in ("0", "ZERO"):
        if state.get("laplace"):
            raise span.error("LAPLACIAN needs METHOD=1.")
        if state.get("interaction"):
            raise span.error("clinfit has METHOD=0 only without INTERACTION. Choose --method fo or focei.")
        return "fo", []
    if method in ("1", "CONDITIONAL"):
        if state.get("laplace"):
            return "laplace" if state.get("interaction") or state.get("flag") else "laplace-no-interaction", []
        return "focei" if state.get("interaction") else "foce", []
    if not state.get("interaction", True):
        raise span.error(f"clinfit runs METHOD={method} only with INTERACTION.")
    if method in _SAMPLERS:
        return "importance", [f"METHOD={method} runs as `importance`, which maximises the marginal likelihood itself."]
    return "nuts", [f"METHOD={method} runs as `nuts`, with clinfit's default priors."]


def _errors(record: ControlRecord) -> ErrorKind | None:
    known = ["MATRIX", "OMITTED", "SIRSAMPLE", *_IDLE_IN_COVARIANCE]
    given = [option for option in record.settings(_takes_a_word) if not _is_printed(option)]
    options = {option.chosen(known, "COVARIANCE"): option for option in given}
    if "OMITTED" in options:
        return None
    if "SIRSAMPLE" in options and options["SIRSAMPLE"].value != "0":
        return "sir"
    if "MATRIX" not in options:
        return "sandwich"
    kinds: dict[str, ErrorKind] = {"R": "hessian", "S": "scores", "RSR": "sandwich"}
    if (kind := kinds.get((options["MATRIX"].value or "").upper())) is None:
        raise options["MATRIX"].span.error("MATRIX is R or S.")
    return kind


def _is_printed(option: RecordOption) -> bool:
    """The rest of `PRINT=E,R`, or of `SIRSAMPLE=300,1000`."""
    return option.value is None and re.fullmatch(r"[ERS]|\d+", option.word.upper()) is not None


def _table(record: ControlRecord, is_item: Callable[[str], bool]) -> TableRequest:
    items, options = [], {}
    for option in record.settings(lambda word: not is_item(word.upper()) and _takes_a_word(word)):
        word = option.word.upper()
        if (option.value is not None or not (is_item(word) or word in _LIKE_OPTIONS)) and (
            name := spelt_out(word, _IN_TABLES)
        ):
            options[name] = option.value or option.value_group
        else:
            items.append("".join(option.span.text.split()).upper())
    return TableRequest(tuple(items), options, record.span)


def _simulation(record: ControlRecord) -> SimulationRequest | None:
    options, seeds, subproblems = {}, [], 1
    for option in record.settings(_takes_a_word):
        seeds += [re.match(r"\s*(\d{1,18})", group) for group in (option.group, option.value_group) if group]
        if option.word:
            name = option.chosen(_IN_SIMULATIONS, "SIMULATION")
            options[name] = option.value
            if "SUBPROB" in name:
                subproblems = max(option.whole_number(), 1)
    if "OMITTED" in options:
        return None
    seed = int(seeds[0][1]) if seeds and seeds[0] else None
    return SimulationRequest(seed, subproblems, options, record.span)
