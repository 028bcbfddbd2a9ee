"""The studies whose posteriors are hard: each one's model, and its table."""

import functools

import numpy as np
import polars as pl
import studies
import timing
from scipy.integrate import solve_ivp

WARFARIN_PRIORS = """
    prior ka ~ lognormal(log(1), 0.7)
    prior CL ~ lognormal(log(0.13), 0.7)
    prior V ~ lognormal(log(8), 0.7)
    prior tlag ~ lognormal(log(0.8), 0.7)
    prior prop ~ normal(0, 0.5)
"""
LAG = f"""
    dv ~ combined(pk(ka=ka, cl=CL, v=V), 0.3, prop)
    lag(depot) = tlag
    log(ka) + log(CL) + log(V) + log(tlag) ~ 1 + (1 | id)
    prior sd(ka) + sd(CL) + sd(V) + sd(tlag) ~ normal(0, 1)
    {WARFARIN_PRIORS}
"""
TURNOVER = f"""
    dv[dvid == "cp"] ~ combined(C, add, prop)
    dv[dvid == "pca"] ~ normal(R, sigma)
    C = pk(ka=ka, cl=CL, v=V)
    lag(depot) = tlag
    d/dt(R) = kout*(R0*IC50/(IC50 + C) - R)
    initial(R) = R0
    log(ka) + log(CL) + log(V) + log(R0) + log(IC50) + log(kout) ~ 1 + (1 | id)
    log(tlag) ~ 1
    prior R0 ~ lognormal(log(100), 0.7)
    prior IC50 ~ lognormal(log(1), 0.7)
    prior kout ~ lognormal(log(0.05), 0.7)
    prior sd(ka) + sd(CL) + sd(V) + sd(R0) + sd(IC50) + sd(kout) + add ~ normal(0, 1)
    prior sigma ~ normal(0, 10)
    {WARFARIN_PRIORS}
"""
FRIBERG = """
    DV ~ proportional(circ, prop)
    d/dt(centr) = 204*(periph/V2I - centr/V1I) - CLI*centr/V1I
    d/dt(periph) = 204*(centr/V1I - periph/V2I)
    d/dt(circ) = k*(tr3 - circ)
    d/dt(prol) = k*prol*((1 - SLOPE*centr/V1I)*(CIRC0/circ)^GAMMA - 1)
    d/dt(tr1) = k*(prol - tr1)
    d/dt(tr2) = k*(tr1 - tr2)
    d/dt(tr3) = k*(tr2 - tr3)
    initial(circ) = CIRC0
    initial(prol) = CIRC0
    initial(tr1) = CIRC0
    initial(tr2) = CIRC0
    initial(tr3) = CIRC0
    k = 4/MTT
    log(CIRC0) + log(MTT) + log(SLOPE) ~ 1 + (1 | ID)
    log(GAMMA) ~ 1
    prior CIRC0 ~ lognormal(log(7), 0.7)
    prior MTT ~ lognormal(log(125), 0.7)
    prior SLOPE ~ lognormal(log(30), 0.7)
    prior GAMMA ~ lognormal(log(0.2), 0.7)
    prior sd(CIRC0) + sd(MTT) + sd(SLOPE) ~ normal(0, 1)
    prior prop ~ normal(0, 0.5)
"""
REMIFENTANIL = """
    DV ~ proportional(pk(cl=CL, v=V, q=Q, vp=VP, q2=Q2, vp2=VP2), prop)
    log(CL) + log(V) + log(Q) + log(VP) + log(Q2) + log(VP2) ~ 1 + (1 | ID)
    prior CL ~ lognormal(log(2.5), 0.5)
    prior V + VP2 ~ lognormal(log(5), 0.5)
    prior Q ~ lognormal(log(1.5), 0.5)
    prior VP ~ lognormal(log(8), 0.5)
    prior Q2 ~ lognormal(log(0.1), 0.5)
    prior sd(CL) + sd(V) + sd(Q) + sd(VP) + sd(Q2) + sd(VP2) ~ normal(0, 1)
    prior prop ~ normal(0, 0.5)
"""
QUINIDINE = """
    DV ~ proportional(pk(ka=ka, cl=CL, v=V), prop)
    log(CL) ~ 1 + GLYCO + CRCL + WT + (1 | ID)
    log(V) ~ 1 + (1 | ID)
    log(ka) ~ 1
"""
TARGET_MEDIATED = """
    DV ~ lognormal(log(drug/V), sigma)
    binding = kon*drug/V*target - koff*bound
    d/dt(drug) = -kel*drug - binding*V
    d/dt(target) = kdeg*(R0 - target) - binding
    d/dt(bound) = binding - kint*bound
    initial(target) = R0
    log(V) ~ 1 + (1 | ID)
    log(kel) + log(R0) + log(kint) ~ 1
    fix kon = 30
    fix koff = 3
    fix kdeg = 0.2
    prior V ~ lognormal(log(3), 0.5)
    prior kel ~ lognormal(log(0.1), 0.5)
    prior R0 ~ lognormal(log(2), 0.5)
    prior kint ~ lognormal(log(0.5), 0.5)
    prior sd(V) + sigma ~ normal(0, 0.5)
"""


@functools.cache
def table(name: str) -> pl.DataFrame:
    folder = timing.PEERS / "tables"
    if not folder.exists():
        folder.mkdir()
        timing.r_command(timing.HERE / "peers" / "hard_tables.R", folder)
    return pl.read_csv(folder / f"{name}.csv", null_values=".", infer_schema_length=None)


def target_mediated() -> studies.Study:
    """12 subjects, each with eight levels after a bolus of 10, 30 or 100."""

    def change(_, state, V):
        drug, target, bound = state
        binding = 30 * drug / V * target - 3 * bound
        return -0.1 * drug - binding * V, 0.2 * (2 - target) - binding, binding - 0.5 * bound

    random, times = np.random.default_rng(6), np.array([0.1, 0.5, 1, 2, 4, 7, 10, 14])
    doses, volumes = np.resize([10.0, 30.0, 100.0], 12), random.lognormal(np.log(3), 0.25, 12)
    curves = [
        solve_ivp(change, (0, times[-1]), [dose, 2, 0], "LSODA", times, args=(V,), rtol=1e-10, atol=1e-13).y[0] / V
        for dose, V in zip(doses, volumes, strict=True)
    ]
    levels, is_dose = curves * random.lognormal(0, 0.15, (12, len(times))), np.arange(len(times) + 1) == 0
    records = studies.long_table(
        TIME=np.insert(times, 0, 0), AMT=np.outer(doses, is_dose), DV=np.insert(levels, 0, np.nan, axis=1)
    )
    data = {"subjects": 12, "levels": len(times), "tolerance": studies.TOLERANCE, "dose": doses}
    data |= {"time": np.tile(times, (12, 1)), "y": levels}
    others = {"kel": 0.1, "R0": 2, "kint": 0.5, "sigma": 0.15}
    return studies.Study(TARGET_MEDIATED, records, "target_mediated", data, {"V": (3, 0.25)}, others)
