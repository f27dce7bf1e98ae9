import os
import stat
import zipfile

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from polytask.errors import PolytaskError
from polytask.tables.numbers import read_numbers
from polytask.tables.reading import read_table
from polytask.tables.writing import to_csv, write_table, write_whole

RISKY = ["=1+1", "+a", "-a", "@x", "{=1}", "'=1", "-5", "007", "NA", "<r>x</r>", "_x0041_", "a\x01"]


def test_formulas_are_escaped_and_numbers_are_not():
    frame = pl.DataFrame({"=t": ["=1+1", " @x", "-5", "-5+1", None], "y": [-1.5, 2, 3, 4, 5]})
    assert pl.read_csv(to_csv(frame)).to_dict(as_series=False) == {
        "'=t": ["'=1+1", "' @x", "-5", "'-5+1", None],
        "y": [-1.5, 2, 3, 4, 5],
    }


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("a.csv", b"'=t,y"),
        ("a.txt", b"'=t,y"),
        ("a.TSV", b"'=t\ty"),
        ("a.csv.gz", b"\x1f\x8b"),
        ("a.xlsx", b"PK"),
        ("a.parquet", b"PAR1"),
    ],
)
def test_the_ending_chooses_the_format_and_each_reads_back(tmp_path, name, start):
    values = [np.nan, *np.arange(len(RISKY) - 1) / 4]
    write_table(pl.DataFrame({"=t": RISKY, "y": values}), tmp_path / name)
    assert (tmp_path / name).read_bytes().replace(b'"', b"").startswith(start)
    table = read_table(tmp_path / name, ["=t"])
    assert table["=t"].to_list() == RISKY
    assert_array_equal(read_numbers(table, "y"), values)


def test_a_workbook_holds_no_formula_and_loses_no_digit_of_an_id(tmp_path):
    frame = pl.DataFrame({"t": ["=1", "{=1}"], "y": [np.inf, np.nan], "n": [2**60 + 1, 7]})
    write_table(frame, tmp_path / "a.xlsx")
    with zipfile.ZipFile(tmp_path / "a.xlsx") as book:
        assert b"<f" not in book.read("xl/worksheets/sheet1.xml")
    table = read_table(tmp_path / "a.xlsx", ["t"])
    assert table["y"].to_list() == ["inf", None]
    assert table["n"].to_list() == [str(2**60 + 1), "7"]


@pytest.mark.parametrize("column", [["x" * 32_768], np.zeros(1_048_576)])
def test_what_excel_cannot_hold_is_refused(tmp_path, column):
    with pytest.raises(PolytaskError, match="Write CSV or Parquet instead"):
        write_table(pl.DataFrame({"x": column}), tmp_path / "a.xlsx")


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(OSError(28, "No space"), PolytaskError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failed_save_leaves_the_old_file_whole(tmp_path, monkeypatch, failure, raised):
    def fail(_):
        raise failure

    (tmp_path / "a").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(raised):
        write_whole(tmp_path / "a", b"new")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"a": b"old"}


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX links and permissions")
def test_saving_keeps_links_and_permissions(tmp_path):
    (tmp_path / "a").touch(0o600)
    (tmp_path / "link").symlink_to("a")
    write_whole(tmp_path / "link", b"new")
    assert (tmp_path / "a").read_bytes() == b"new"
    assert stat.S_IMODE((tmp_path / "a").stat().st_mode) == 0o600


@pytest.mark.parametrize("name", ["absent/a.csv", "."])
def test_an_impossible_path_gets_a_message(tmp_path, name):
    with pytest.raises(OSError, match="Cannot write"):
        write_whole(tmp_path / name, b"")
