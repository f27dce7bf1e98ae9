import csv
import datetime as dt
import gzip
import io
import unicodedata

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from polytask.errors import PolytaskError
from polytask.tables.dates import read_days
from polytask.tables.frames import as_table
from polytask.tables.ids import read_ids
from polytask.tables.numbers import read_numbers
from polytask.tables.reading import read_table
from polytask.tables.table import Spelling
from polytask.tables.writing import escape, unescape, write_table

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)

AWKWARD = "ab07 ,;|\t\"'=+-@.\\\n\r<>{}_éß€"
names = st.sampled_from(
    ["007", "7", "NA", "Zürich", "São Paulo", "a, b", '5" pipe', "O'Neil", "€5"]
)
awkward_ids = st.text(AWKWARD + "東😀", min_size=1, max_size=8).map(str.strip).filter(bool)
days = st.dates(dt.date(1950, 1, 1), dt.date(2060, 1, 1))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


def ids_of(table):
    ids, task = read_ids(table, ["store"])
    return [ids[i] for i in task]


@seeded
@given(
    rows=st.lists(
        st.tuples(names, st.none() | st.integers(-(10**9), 10**9), days), min_size=1, max_size=12
    ),
    marks=st.sampled_from([",.", ";,", ";.", "\t.", "\t,"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    line_end=st.sampled_from(["\n", "\r\n", "\n\n"]),
    title=st.sampled_from(["", "Report\n", "Sales by store\n\n"]),
    gap=st.sampled_from(["", "NA", "n/a", " "]),
    date=st.sampled_from(["%Y-%m-%d", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y", "%B %d, %Y"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    grouped=st.booleans(),
    packed=st.booleans(),
)
def test_how_a_file_is_saved_does_not_matter(
    folder, rows, marks, encoding, line_end, title, gap, date, quoting, grouped, packed
):
    swap = str.maketrans(".,", ",.") if marks[1] == "," else {}
    text = io.StringIO()
    writer = csv.writer(text, delimiter=marks[0], lineterminator=line_end, quoting=quoting)
    writer.writerow(["Store", " SALES", "day "])
    for store, cents, day in rows:
        sales = gap if cents is None else format(cents / 100, ",.2f" if grouped else ".2f")
        writer.writerow([store, sales.translate(swap), day.strftime(date)])
    raw = (title + text.getvalue()).encode(encoding)
    (folder / "saved").write_bytes(gzip.compress(raw) if packed else raw)

    is_unclear = encoding == "cp1252" and "ã" in text.getvalue()  # it is ă in Windows-1250
    table = read_table(folder / "saved", ["store", "sales"], encoding=encoding * is_unclear)
    assert ids_of(table) == [store for store, _, _ in rows]
    sales = [np.nan if cents is None else cents / 100 for _, cents, _ in rows]
    assert_array_equal(read_numbers(table, "sales"), sales)
    epoch = dt.date(1970, 1, 1)
    assert_array_equal(read_days(table, "day"), [(day - epoch).days for _, _, day in rows])


@pytest.mark.filterwarnings("ignore:.*quotes join lines")  # an id may hold a line break
@pytest.mark.parametrize("ending", ["csv", "tsv.gz", "xlsx", "parquet"])
@seeded
@given(ids=st.lists(awkward_ids, min_size=1, max_size=6))
def test_written_ids_read_back(folder, ending, ids):
    values = [i + 0.125 for i in range(len(ids))]
    write_table(pl.DataFrame({"store": ids, "mean": values}), folder / f"out.{ending}")
    table = read_table(folder / f"out.{ending}", ["store"])
    assert ids_of(table) == ids
    assert read_numbers(table, "mean").tolist() == values


@seeded
@given(st.lists(st.text("'=+-@ \t1a", max_size=5), min_size=1))
def test_unescape_undoes_escape(cells):
    assert unescape(escape(pl.Series(cells))).to_list() == cells


@seeded
@given(st.text(st.characters(codec="utf-8", categories=["L", "S", "N"]), min_size=1, max_size=30))
def test_valid_utf8_is_always_read_as_utf8(folder, store):
    (folder / "utf8").write_bytes(f"store,sales\n{store},1\n".encode())
    table = read_table(folder / "utf8", ["store"], Spelling(separator=","))
    assert ids_of(table) == [unicodedata.normalize("NFC", store)]


@seeded
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1), st.booleans())
def test_numbers_keep_every_digit(values, padded):
    cells = [f" {value!r}" if padded else repr(value) for value in values]
    assert read_numbers(as_table(pl.DataFrame({"x": cells})), "x").tolist() == values


@pytest.mark.filterwarnings("ignore::polytask.errors.PolytaskWarning")
@settings(seeded, max_examples=200)
@given(
    st.sampled_from([b"", b"store,sales\n", b"PAR1", b"PK\x03\x04", b"\x1f\x8b", b"\xff\xfe"]),
    st.binary(max_size=40) | st.text(AWKWARD, max_size=40).map(str.encode),
)
def test_any_bytes_give_a_table_or_our_own_error(folder, start, rest):
    (folder / "noise").write_bytes(start + rest)
    try:
        table = read_table(folder / "noise", ["store"])
    except PolytaskError:
        return
    assert {len(table[name]) for name in table.names} == {table.n_rows}
