"""Reading a million rows by 30 columns, beside `polars.read_csv` on the clean file. Both sides use one thread."""

import logging
import os
import tempfile
from pathlib import Path

import timing

os.environ.update(timing.ONE_THREAD)

import numpy as np
import polars as pl

from clinfit.tables import read_table

HEIGHT = 1_000_000


def registry(height):
    """An identifier, 18 measurements, 7 counts and 4 categories."""
    random = np.random.default_rng(1)
    sites = pl.Series(["north", "south", "east", "west"])
    return pl.DataFrame(
        {"id": np.arange(height)}
        | {f"level{number}": random.lognormal(3, 1, height).round(3) for number in range(18)}
        | {f"count{number}": random.integers(0, 200, height) for number in range(7)}
        | {f"site{number}": sites.gather(random.integers(0, 4, height)) for number in range(4)}
    )


def with_gaps(frame):
    return frame.with_columns(pl.when(pl.col("id") % 20 != 3).then(pl.col("^level.*$")))


def european(frame):
    text = with_gaps(frame).write_csv(separator=";", decimal_comma=True, null_value="NA", line_terminator="\r\n")
    return "Export for Zürich\r\n\r\n" + text


def hand_edited(frame):
    """The slips come last, where they cost the most."""
    text = with_gaps(frame).write_csv(null_value=".")
    last = text.rstrip().rpartition("\n")[2].split(",")
    last[1:4] = ["<0.5", '"1,058.99"', "n/a"]
    return "# exported for review\n" + text + ",".join(last) + "\n" + "," * 29 + "\n"


WAYS = {
    "clean": ("Clean", HEIGHT, pl.DataFrame.write_csv),
    "european": ("Title, UTF-8, semicolons, decimal commas, `NA`, CRLF", HEIGHT, european),
    "edited": ("Comment, `.` for missing, and `<0.5`, `1,058.99` and `n/a` in the last row", HEIGHT, hand_edited),
    "padded": ("A space on both sides of every comma", HEIGHT, lambda frame: frame.write_csv().replace(",", " , ")),
    "small": ("Clean, 200 rows", 200, pl.DataFrame.write_csv),
}


def measure(description, height, save):
    frame = registry(height)
    with tempfile.TemporaryDirectory() as folder:
        clean, saved = Path(folder, "clean.csv"), Path(folder, "saved.csv")
        frame.write_csv(clean)
        saved.write_text(save(frame), encoding="utf-8", newline="")
        ours = timing.call(lambda: read_table(saved), repeats=5)
        peer = timing.call(lambda: pl.read_csv(clean), repeats=5)
    np.testing.assert_array_equal(ours.value.numbers("level17")[:height:20], frame["level17"].gather_every(20))
    return description, f"{ours.cpu:.3g}", f"{peer.cpu:.3g}", f"{ours.cpu / peer.cpu:.1f}x"


if __name__ == "__main__":
    logging.getLogger("clinfit").setLevel(logging.ERROR)
    options = timing.parse(WAYS, __doc__)
    header = ["File", "clinfit, CPU s", "Polars on the clean file, CPU s", "Ratio"]
    timing.print_table(header, (measure(*WAYS[name]) for name in options.rows))
