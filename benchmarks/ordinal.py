"""An ordinal mixed model of 572 ratings by 286 subjects: clinfit beside brms, as whole commands."""

import polars as pl
import timing
from side_by_side import Outcome, Peer, Row, fit_command, main, verdict, whole

MODEL = """
    rating ~ ordinal(eta)
    eta ~ treat + period + carry + (1 | subject)
"""


def brms_ordinal() -> Peer:
    done = timing.r_command(timing.HERE / "peers" / "brms_ordinal.R")
    return {"text": f"{whole(done)} brms", "wall": done.wall, **timing.last_json(done)}


def whole_command(peer: Peer) -> Outcome:
    """The median of three runs, after one that fills Numba's cache."""
    runs = [fit_command(MODEL, pl.DataFrame(peer["table"], strict=False)) for _ in range(4)][1:]
    done, fit = sorted(runs, key=lambda run: run[0].wall)[1]
    estimates = fit["parameters"]
    gap = max(abs(estimates[name]["median"] - at) / estimates[name]["sd"] for name, at in peer["medians"].items())
    check = verdict(gap < 0.3 and fit["diagnostics"]["converged"], f"medians within {gap:.2f} sd")
    return Outcome(whole(done), check, peer["wall"] / done.wall)


if __name__ == "__main__":
    main({"inhaler": Row("Ordinal mixed model, whole command", "30x", whole_command, brms_ordinal)}, __doc__)
