"""A saved fit and a report hold the columns that the model uses, and those that were asked for."""

import h5netcdf
import numpy as np
import polars as pl
import pytest

import clinfit
from clinfit import ClinfitError
from clinfit.tables import Table

MODEL = "DV ~ proportional(pk(cl=CL, v=V), prop)\nlog(CL) ~ 1 + log(WT/70) + (1 | ID)\nlog(V) ~ 1"
USED = ["ID", "DATE", "TIME", "AMT", "DV", "CENS", "WT"]


@pytest.fixture(scope="module")
def study():
    rng, rows = np.random.default_rng(1), []
    for subject in range(1, 11):
        weight, rate = rng.uniform(50, 90), 0.1 * rng.lognormal(0, 0.2)
        private = {"name": f"Secret{subject}", "diagnosis": ["Secretitis", "Secretosis"][subject % 2], "AGE": subject}
        for hour in (0, 2, 8, 20, 30):
            level = max(5 * np.exp(-rate * hour) * rng.lognormal(0, 0.1), 0.25) if hour else None
            cells = [subject, f"2024-03-0{1 + hour // 24}", f"{hour % 24}:00", 0 if hour else 100, level]
            rows.append(dict(zip(USED, [*cells, int(level == 0.25), weight], strict=True)) | private | {"prop_": 1})
    return pl.DataFrame(rows, infer_schema_length=None)


@pytest.fixture(scope="module")
def fit(study):
    return clinfit.fit(MODEL, study, method="focei", seed=1, where='name != "Secret10"')


def contents(path):
    with h5netcdf.File(path) as file:
        table = Table.from_bytes(file["clinfit"]["table"][...].tobytes())
        return list(table.names), f"{dict(file.attrs)} {table.frame.write_csv()} {vars(table)}"


def test_only_what_the_model_uses_is_saved(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    names, text = contents(tmp_path / "fit.nc")
    assert names == USED
    assert not any(word in text for word in ("Secret", "diagnosis"))
    loaded = clinfit.load(tmp_path / "fit.nc")
    assert loaded.predict().equals(fit.predict().drop("name", "diagnosis", "AGE", "prop_"))
    assert loaded.fitted.prepared.observations.censored == fit.to_dict()["rows_censored"] > 0


def test_the_report_holds_no_more(fit, tmp_path):
    fit.report(tmp_path / "fit.html")
    text = (tmp_path / "fit.html").read_text("utf-8")
    assert "--keep" in text
    assert not any(word in text for word in ("Secret", "diagnosis"))


def test_named_columns_are_kept_until_others_are_named(fit, study, tmp_path):
    fit.save(tmp_path / "a.nc", keep="age, diagnosis")
    clinfit.load(tmp_path / "a.nc").save(tmp_path / "b.nc")
    assert contents(tmp_path / "b.nc")[0] == [*USED, "diagnosis", "AGE"]
    clinfit.load(tmp_path / "b.nc").save(tmp_path / "c.nc", keep=[])
    assert contents(tmp_path / "c.nc")[0] == USED
    fit.save(tmp_path / "all.nc", keep="all")
    assert contents(tmp_path / "all.nc")[0] == study.columns


def test_a_plain_table_keeps_no_role_that_it_does_not_need(tmp_path):
    table = {"x": [1, 2, 3, 4], "y": [2.1, 3.9, 6.2, 8], "patient": list("abcd"), "date": ["2024-01-01"] * 4}
    table |= {"rate": [60, 70, 80, 90], "b": [1, 2, 3, 4], "sex": list("ffmm")}
    clinfit.fit("y ~ b*x\nb ~ 1", table, method="least-squares", seed=1, out=tmp_path / "fit.nc", keep=["sex"])
    assert contents(tmp_path / "fit.nc")[0] == ["x", "y", "sex"]
    with pytest.raises(ClinfitError, match="Did you mean `sex`"):
        clinfit.fit("y ~ b*x\nb ~ 1", table, keep="sexe")


@pytest.mark.parametrize(
    "use",
    [
        lambda fit: fit.predict(where="AGE > 3"),
        lambda fit: fit.plot.vpc(by="AGE"),
        lambda fit: fit.plot.vpc(by="AGE > 3"),
        lambda fit: fit.plot.covariates("AGE"),
    ],
)
def test_a_column_that_was_not_kept_is_explained(fit, use, tmp_path):
    fit.save(tmp_path / "fit.nc")
    with pytest.raises(ClinfitError, match="--keep AGE"):
        use(clinfit.load(tmp_path / "fit.nc"))
