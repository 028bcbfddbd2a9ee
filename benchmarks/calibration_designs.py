"""The models on which the sampler is calibrated, each with its design."""

import numpy as np

ORAL = """
conc ~ combined(pk(cl=CL, v=V, ka=KA, dose=dose, time=time), add, prop)
log(CL) + log(V) + log(KA) ~ 1 + (1 | p | ID)
prior CL ~ lognormal(log(3), 0.3)
prior V ~ lognormal(log(30), 0.3)
prior KA ~ lognormal(log(1.2), 0.3)
prior sd(CL) + sd(V) + sd(KA) ~ normal(0, 0.3)
prior cor(ID) ~ lkj(2)
prior add ~ lognormal(log(0.1), 0.4)
prior prop ~ lognormal(log(0.12), 0.3)
"""
SPARSE = """
DV ~ lognormal(log(pk(cl=CL, v=V)), s)
log(CL) ~ 1 + log(WT/70) + (1 | ID)
log(V) ~ 1 + offset(log(WT/70)) + (1 | ID)
prior CL ~ lognormal(log(4), 0.25)
prior V ~ lognormal(log(40), 0.25)
prior CL[log(WT/70)] ~ normal(0.75, 0.3)
prior sd(CL) + sd(V) ~ normal(0, 0.3)
prior s ~ lognormal(log(0.2), 0.3)
"""
ODE = """
DV ~ lognormal(log(A/V), s)
d/dt(A) = -VMAX*A/(KM*V + A)
log(VMAX) ~ 1 + (1 | ID)
V + KM ~ 1
prior VMAX ~ lognormal(log(20), 0.2)
prior KM ~ lognormal(log(4), 0.3)
prior V ~ lognormal(log(30), 0.2)
prior sd(VMAX) ~ normal(0, 0.3)
prior s ~ lognormal(log(0.15), 0.3)
"""
CROSSED = """
y ~ bernoulli(inv_logit(eta))
eta ~ 1 + x + (1 | patient) + (1 | rater)
prior eta ~ normal(0, 1)
prior eta[x] ~ normal(0, 1)
prior sd(eta) ~ normal(0, 1)
"""
LAG = """
DV ~ combined(pk(cl=CL, v=V, ka=KA), 0.1, prop)
lag(depot) = tlag
log(CL) + log(KA) + log(tlag) ~ 1 + (1 | ID)
log(V) ~ 1
prior CL ~ lognormal(log(3), 0.3)
prior V ~ lognormal(log(30), 0.3)
prior KA ~ lognormal(log(1.2), 0.3)
prior tlag ~ lognormal(log(0.7), 0.3)
prior sd(CL) + sd(KA) + sd(tlag) ~ normal(0, 0.4)
prior prop ~ lognormal(log(0.1), 0.3)
"""
TURNOVER = """
DV ~ normal(R, s)
d/dt(R) = kout*(R0*IC50/(IC50 + pk(cl=3, v=30)) - R)
initial(R) = R0
log(R0) + log(IC50) ~ 1 + (1 | ID)
log(kout) ~ 1
prior R0 ~ lognormal(log(100), 0.2)
prior IC50 ~ lognormal(log(2), 0.3)
prior kout ~ lognormal(log(0.15), 0.3)
prior sd(R0) + sd(IC50) ~ normal(0, 0.3)
prior s ~ lognormal(log(5), 0.3)
"""

# For the fits under default priors.
TRUTHS = {
    "sparse": {"CL": 4, "V": 40, "CL[log(WT/70)]": 0.75, "sd(CL)": 0.25, "sd(V)": 0.2, "s": 0.2},
    "ode": {"VMAX": 20, "KM": 4, "V": 30, "sd(VMAX)": 0.25, "s": 0.15},
    "crossed": {"eta": 0.3, "eta[x]": 0.7, "sd(eta|patient)": 0.8, "sd(eta|rater)": 0.5},
    "lag": {"CL": 3, "V": 30, "KA": 1.2, "tlag": 0.7, "sd(CL)": 0.3, "sd(KA)": 0.3, "sd(tlag)": 0.3, "prop": 0.1},
    "turnover": {"R0": 100, "IC50": 2, "kout": 0.15, "sd(R0)": 0.15, "sd(IC50)": 0.3, "s": 5},
}


def without_priors(model: str) -> str:
    return "\n".join(line for line in model.splitlines() if not line.startswith("prior"))


def single_dose(subjects: int, times: tuple[float, ...]) -> list[dict[str, float]]:
    return [
        {"ID": subject, "TIME": time, "AMT": 0 if time else 300}
        for subject in range(1, subjects + 1)
        for time in (0, *times)
    ]


def lag() -> list[dict[str, float]]:
    """16 subjects, with samples on both sides of the lag."""
    return single_dose(16, (0.5, 1, 2, 4, 12, 24))


def turnover() -> list[dict[str, float]]:
    """8 subjects, one bolus, 5 responses each."""
    return single_dose(8, (1, 6, 12, 24, 48))


def oral() -> dict[str, object]:
    """12 subjects, one dose, 6 samples each."""
    times = [0.5, 1, 2, 6, 12, 24]
    return {"ID": np.repeat(np.arange(1, 13), len(times)), "time": times * 12, "dose": [300] * 12 * len(times)}


def sparse() -> list[dict[str, float]]:
    """24 subjects, six infusions 12 hours apart, and two samples each: a peak, and a trough or a later level."""
    rng, rows = np.random.default_rng(1), []
    for subject in range(1, 25):
        blank = {"ID": subject, "AMT": 0, "RATE": 0, "II": 0, "ADDL": 0, "WT": round(rng.uniform(40, 110))}
        rows.append(blank | {"TIME": 0.0, "AMT": 200, "RATE": 200, "II": 12, "ADDL": 5})
        rows += [blank | {"TIME": time} for time in (12.0 * rng.integers(5) + 2, rng.choice([71.5, 78.0]))]
    return rows


def ode() -> list[dict[str, float]]:
    """8 subjects, a low or a high bolus, 4 samples each."""
    return [
        {"ID": subject, "TIME": time, "AMT": 0 if time else (100, 400)[subject % 2]}
        for subject in range(1, 9)
        for time in (0, 1, 4, 8, 16)
    ]


def crossed() -> dict[str, object]:
    """Each of 16 patients is judged by each of 6 raters."""
    patient, rater = np.indices((16, 6)).reshape(2, -1) + 1
    return {"patient": patient, "rater": rater, "x": np.random.default_rng(1).standard_normal(len(rater)).round(2)}
