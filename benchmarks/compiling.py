"""How long an ODE model's kernels take to compile, and to run once over all its subjects. There is no peer."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import studies
import timing
from side_by_side import Outcome, Peer, Row, main, verdict

from clinfit.engine.density.prepared import prepare
from clinfit.engine.inference.marginal import Climber, Marginal
from clinfit.engine.model.reading.binding import ModelOptions
from clinfit.tables import read_table

SUBJECTS = 48
PASSES = 100

TURNOVER = """
    DV ~ normal(R, sigma)
    d/dt(R) = kout*(100/(1 + pk(ka=ka, cl=CL, v=V)/IC50) - R)
    initial(R) = 100
"""
FRIBERG = """
    DV ~ normal(circ, sigma)
    d/dt(prol) = k*prol*((1 - slope*pk(cl=45, v=50, q=20, vp=90))*(base/circ)^gamma - 1)
    d/dt(tr1) = k*(prol - tr1)
    d/dt(tr2) = k*(tr1 - tr2)
    d/dt(tr3) = k*(tr2 - tr3)
    d/dt(circ) = k*(tr3 - circ)
""" + "".join(f"initial({state}) = base\n" for state in ("prol", "tr1", "tr2", "tr3", "circ"))
BINDING = """
    DV ~ lognormal(log(drug/V), sigma)
    binding = 30*drug/V*target - 3*bound
    d/dt(drug) = -kel*drug - binding*V
    d/dt(target) = 0.2*(R0 - target) - binding
    d/dt(bound) = binding - kint*bound
    initial(target) = R0
"""


def tissues(states: int) -> str:
    """Blood with saturable elimination, which exchanges with each of the other states."""
    flows = {f"tissue{i}": f"{0.3 + 0.2 * i:.1f}*Q*(blood/V - tissue{i}/({1 + i % 5}*Kp))" for i in range(1, states)}
    lines = ["DV ~ normal(blood/V, sigma)", f"d/dt(blood) = -vmax*blood/(km*V + blood) - {' - '.join(flows.values())}"]
    return "\n".join([*lines, *(f"d/dt({name}) = {flow}" for name, flow in flows.items()), ""])


def microseconds(work: Callable[[], object]) -> str:
    return f"{1e6 * timing.call(lambda: [work() for _ in range(PASSES)]).cpu / PASSES:,.0f} µs"


def measure(equations: str, last_time: float, starts: dict[str, float], _: Peer) -> Outcome:
    """The density and the subjects' search, as far as their first results. The first three parameters have effects."""
    names = list(starts)
    lines = [f"log({name}) ~ 1 + (1 | ID)" for name in names[:3]] + [f"log({name}) ~ 1" for name in names[3:]]
    model = equations + "\n".join([*lines, *(f"start {name} = {value}" for name, value in starts.items())])
    times = last_time * np.array([0, 0.02, 0.05, 0.1, 0.2, 0.4, 0.7, 1])
    levels = np.random.default_rng(1).uniform(1, 5, (SUBJECTS, len(times)))
    table = studies.long_table(TIME=times, AMT=100.0 * (times == 0), DV=np.where(times > 0, levels, np.nan))
    prepared = prepare(model, read_table(table), ModelOptions())

    began = time.process_time()
    climber = Climber(Marginal(prepared))
    point = climber.marginal.population.inside(prepared.guessed_values)
    height = climber.height(point, np.inf)
    compiling = time.process_time() - began

    costs = [microseconds(partial(climber.search.run, point, np.inf)), microseconds(climber.density)]
    text = f"{compiling:.2f} s to compile; {costs[0]} a step of the search, {costs[1]} a gradient"
    return Outcome(text, verdict(np.isfinite(height), f"log density {height:.2f}"))


OF_TISSUES = {"Q": 1, "V": 10, "vmax": 20, "km": 3, "Kp": 1}
MODELS = {
    "turnover": ("Turnover, 3 states", TURNOVER, 144, {"ka": 1.3, "CL": 0.13, "V": 8, "IC50": 1, "kout": 0.05}),
    "friberg": ("Friberg's model, 7 states", FRIBERG, 500, {"base": 7, "k": 0.03, "slope": 3, "gamma": 0.2}),
    "binding": ("Target binding, 3 states, stiff", BINDING, 28, {"V": 3, "kel": 0.05, "R0": 2, "kint": 0.3}),
    "tissues": ("Blood and 19 tissues", tissues(20), 24, OF_TISSUES),
    "stiff-tissues": ("The same, stiff", tissues(20), 24, OF_TISSUES | {"Q": 100}),
}
ROWS = {name: Row(work, "under 3 s", partial(measure, *model)) for name, (work, *model) in MODELS.items()}

if __name__ == "__main__":
    main(ROWS, __doc__)
