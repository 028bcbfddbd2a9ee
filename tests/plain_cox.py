"""Survival's textbook formulas, one event and one pair at a time. A status is 0 censored, 1 the event, 2 another."""

import numpy as np


def followed_until(when, time, status):
    """The chance of not being censored before `when`. At a tie, events come first."""
    chance = 1.0
    for cut in np.unique(time[(status == 0) & (time < when)]):
        lost = np.sum((time == cut) & (status == 0))
        chance *= 1 - lost / (np.sum(time > cut) + lost)
    return chance


def at_risk(when, time, status):
    """Each row's weight in the risk set, as Fine and Gray have it."""
    weights = (time >= when).astype(float)
    for row in np.flatnonzero((status == 2) & (time < when)):
        weights[row] = followed_until(when, time, status) / followed_until(time[row], time, status)
    return weights


def efron_steps(time, status):
    """For each event: its time, the weights of the rows at risk, and the shares of the rows that it is an event of."""
    for when in np.unique(time[status == 1]):
        tied = (time == when) & (status == 1)
        weights = at_risk(when, time, status)
        yield from ((when, weights - tied * k / tied.sum(), tied / tied.sum()) for k in range(tied.sum()))


def partial_likelihood(steps, x, beta):
    return sum(own @ x @ beta - np.log(weights @ np.exp(x @ beta)) for _, weights, own in steps)


def information(steps, x, beta):
    return sum(np.cov(x.T, aweights=weights * np.exp(x @ beta), bias=True) for _, weights, _ in steps)


def concordance(risk, time, status, horizon=np.inf, power=0, weight=None):
    """Harrell's, or with `power` 2 and a horizon Uno's."""
    weight = np.ones(len(time)) if weight is None else weight
    agreeing = compared = 0.0
    for row in np.flatnonzero((status == 1) & (time <= horizon)):
        others = weight * at_risk(time[row], time, status) * ~((time == time[row]) & (status == 1))
        others *= weight[row] / followed_until(time[row], time, status) ** power
        agreeing, compared = agreeing + others @ (np.sign(risk[row] - risk) + 1) / 2, compared + others.sum()
    return agreeing / compared


def incidence(horizon, time, status):
    risk, untouched = 0.0, 1.0
    for when in np.unique(time[time <= horizon]):
        ends = status[time == when]
        risk += untouched * np.sum(ends == 1) / np.sum(time >= when)
        untouched *= 1 - np.sum(ends > 0) / np.sum(time >= when)
    return risk
