"""Samples a PyMC twin of theophylline.stan or single_dose.stan with nutpie, as a JSON file of settings says."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt

POPULATION = ["log_typical", "sd", "sigma"]


def subject_values(prior_medians, subjects, centred):
    """Each subject's value of each lognormal parameter."""
    shape = (len(prior_medians), subjects)
    log_typical = pm.Normal("log_typical", np.log(prior_medians), 0.5)[:, None]
    sd = pm.HalfNormal("sd", 0.5, shape=shape[0])[:, None]
    if centred:
        values = pt.exp(pm.Normal("raw", log_typical, sd, shape=shape))
    else:
        values = pt.exp(log_typical + sd * pm.Normal("raw", shape=shape))
    return [values[position] for position in range(shape[0])]


def theophylline(centred, subjects, subject, dose, time, y, **_):
    ka, CL, V = subject_values([1.5, 0.04, 0.5], int(subjects), centred)
    ke, row = CL / V, subject - 1
    height = ka / (V * (ka - ke))
    curve = dose * height[row] * (pt.exp(-ke[row] * time) - pt.exp(-ka[row] * time))
    pm.Normal("y", curve, pm.HalfNormal("sigma", 1), observed=y)


def single_dose(centred, subjects, subject, time, y, **_):
    ka, CL, V, Q, VP = subject_values([1.5, 5, 30, 8, 70], int(subjects), centred)
    k10, k21, row = CL / V, Q / VP, subject - 1
    s = k10 + Q / V + k21
    a = (s + pt.sqrt(s**2 - 4 * k10 * k21)) / 2
    b = s - a
    A = ka / V * (k21 - a) / ((ka - a) * (b - a))
    B = ka / V * (k21 - b) / ((ka - b) * (a - b))
    curve = sum(height[row] * pt.exp(-rate[row] * time) for height, rate in [(A, a), (B, b), (-A - B, ka)])
    pm.Normal("y", pt.log(curve), pm.HalfNormal("sigma", 1), observed=np.log(y / 100))


def sample(compiled, **length):
    start = time.process_time()
    trace = nutpie.sample(compiled, cores=1, seed=1, save_warmup=False, progress_bar=False, **length)
    return trace, time.process_time() - start


def main(job):
    build = {"theophylline": theophylline, "single_dose": single_dose}[job["program"]]
    with pm.Model() as model:
        build(job["centred"], **{name: np.array(value) for name, value in job["data"].items()})
    start = {name: np.array(value).T for name, value in job["start"].items()}
    compiled = nutpie.compile_pymc_model(model, initial_points=start, jitter_rvs=set(), var_names=POPULATION)
    # A run of no length costs only the setting up and the packing of results, which the peer is not charged for.
    overhead = min(sample(compiled, chains=job["chains"], tune=1, draws=1)[1] for _ in range(3))
    trace, cpu = sample(compiled, chains=job["chains"], draws=job["draws"])
    draws = {name: trace.posterior[name].values.tolist() for name in POPULATION}
    return {"draws": draws, "cpu": cpu - overhead, "divergences": int(trace.sample_stats["diverging"].sum())}


print(json.dumps(main(json.loads(Path(sys.argv[1]).read_text()))))
