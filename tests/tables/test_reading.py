import datetime as dt
import gzip
import io
import sys

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from numpy.testing import assert_array_equal

from polytask.errors import PolytaskError, PolytaskWarning
from polytask.tables import limits
from polytask.tables.dates import read_days
from polytask.tables.ids import read_ids
from polytask.tables.numbers import read_numbers, tidy_text
from polytask.tables.reading import matching, read_table
from polytask.tables.table import Spelling

WANTED = ["store", "sales"]
CLEAN = """\
store,kind,day,sales
007,café,2025-01-31,12.5
NA,big shop,2025-02-01,
Zürich,café,2025-03-04,1300.25
"""
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
ROWS = [
    ["store", "kind", "day", "sales"],
    ["007", "café", dt.date(2025, 1, 31), 12.5],
    ["NA", "big shop", dt.datetime(2025, 2, 1), None],
    ["Zürich", "café", "4 March 2025", 1300.25],
]


def workbook(**sheets):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"default_date_format": "dd/mm/yyyy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return buffer.getvalue()


def parquet():
    buffer = io.BytesIO()
    pl.read_csv(CLEAN.encode(), try_parse_dates=True).write_parquet(buffer)
    return buffer.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(content, wanted=WANTED, **options):
        path = tmp_path / "data"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, wanted, **options)

    return read


def ids_of(table):
    ids, task = read_ids(table, ["store"])
    return [ids[i] for i in task]


def assert_clean(table):
    assert ids_of(table) == ["007", "NA", "Zürich"]
    assert tidy_text(table["kind"]).to_list() == ["café", "big shop", "café"]
    assert_array_equal(read_days(table, "day"), [20119, 20120, 20151])
    assert_array_equal(read_numbers(table, "sales"), [12.5, np.nan, 1300.25])


SAME = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1300", "1.300"),
    "thousands commas": CLEAN.replace("1300.25", '"1,300.25"'),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 big endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "windows-1252": SEMICOLONS.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "title": "Sales, by store\nExported,today\n\n" + CLEAN,
    "title over semicolons": "Sales, by store\n\n" + SEMICOLONS,
    "code fence": f"```csv\n{CLEAN}```\n",
    "sep line": "sep=;\n" + SEMICOLONS,
    "names": CLEAN.replace("store,kind,day,sales", " Store ,KIND,Day ,SALES"),
    "spaces": CLEAN.replace(",", " , "),
    "spaces after quotes": CLEAN.replace("café", ' "café" '),
    "category spelling": CLEAN.replace("big shop", "Big \xa0SHOP").replace("é", "e\u0301", 1),
    "NA": CLEAN.replace(",\n", ",NA\n"),
    "n/a": CLEAN.replace(",\n", ", n/a\n"),
    "empty last column": CLEAN.replace("\n", ",\n"),
    "repeated header": CLEAN.replace("NA,", "store,kind,day,sales\nNA,"),
    "gzip": gzip.compress(SEMICOLONS.encode("cp1252")),
    "parquet": parquet(),
    "gzipped parquet": gzip.compress(parquet()),
    "excel": workbook(Data=ROWS),
    "excel with a title": workbook(Data=[["Report"], [], *([None, *row] for row in ROWS)]),
    "excel on a later sheet": workbook(Empty=[], Notes=[["sales", "are up"]], Data=ROWS),
}


@pytest.mark.parametrize("form", SAME)
def test_every_form_reads_like_the_clean_file(read, form):
    table = read(SAME[form])
    assert_clean(table)
    assert len(table.names) == 4


@pytest.mark.parametrize("form", ["clean", "gzip", "parquet", "excel"])
def test_standard_input(monkeypatch, form):
    raw = CLEAN.encode() if form == "clean" else SAME[form]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(raw)))
    table = read_table("-", WANTED)
    assert_clean(table)
    assert table.source == "standard input"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("store", ["€5", "Ærø", "Ñ", "°C", "Москва", "北京"])
def test_symbols_do_not_mislead_the_decoder(read, encoding, store):
    assert ids_of(read(("store,sales\r\n" + f"{store},95.12\r\n" * 9).encode(encoding)))[0] == store


@pytest.mark.parametrize(
    "store",
    [
        *["€5", "£5", "°C", "5 m³", "Zürich", "Malmö", "café", "Größe", "O’Neil", "«Été»", "Ñ"],
        *["São João", "Conceição", "Ærø", "Jyväskylä", "Ñuñoa", "¿Qué?", "Å", "à côté", "1º"],
    ],
)
def test_western_windows_text_needs_no_option(read, store):
    assert ids_of(read(f"store,sales\n{store},1\n".encode("cp1252"))) == [store]


@pytest.mark.parametrize("plain_rows", [0, 3000])
@pytest.mark.parametrize(
    ("encoding", "store"),
    [
        *[(encoding, "Москва") for encoding in ("cp1251", "koi8_r", "cp866")],
        *[("cp1250", store) for store in ("Łódź", "Wrocław")],
        *[("shift_jis", store) for store in ("東京", "ミナト")],
        *[("gbk", store) for store in ("北京", "店1")],
        ("big5", "台北"),
        ("euc_kr", "서울"),
        ("cp1253", "Αθήνα"),
        ("cp1254", "Muğla"),
        ("mac_roman", "Zürich"),
    ],
)
def test_another_code_page_is_never_guessed(read, encoding, store, plain_rows):
    raw = ("store,sales\n" + "Leeds,1\n" * plain_rows + f"{store},2\n").encode(encoding)
    with pytest.raises(PolytaskError, match="--encoding"):
        read(raw)
    assert ids_of(read(raw, encoding=encoding))[-1] == store


@pytest.mark.parametrize(
    ("line", "cells"),
    [
        ('5" pipe,1', ('5" pipe', "1")),
        ('5" by 3" pipe,1"', ('5" by 3" pipe', '1"')),
        ('"Big" shop,1', ("Big shop", "1")),
        ('  "a, ""b""", 1', ('a, "b"', "1")),
        ('"a\r\nb",""', ("a\r\nb", None)),
        ("a,1,,,", ("a", "1")),
        ("#a,1", ("#a", "1")),
    ],
)
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_loose_quotes_stay_in_their_row(read, line, cells, end):
    table = read(end.join(["store,sales", line, "z,9"]))
    assert list(zip(table["store"], table["sales"], strict=True)) == [cells, ("z", "9")]
    assert table.row_numbers.tolist() == [2, 3]


@pytest.mark.parametrize(("given", "between"), [("space", "   "), ("§", "§"), ("^", "^")])
def test_rare_separators(read, given, between):
    text = f' store{between}sales\n"a{between}b"{between}1\n'
    table = read(text, spelling=Spelling(separator=given))
    assert (table["store"][0], table["sales"][0]) == (f"a{between}b", "1")


@pytest.mark.parametrize("wanted", [[], ["store"]])
@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("store,tags\na,x|y|z\nb,x|y|z\n", ("store", "tags")),
        ("store;kg, net\na;1,5\nb;2,5\n", ("store", "kg, net")),
        ("Sales; by store\nstore,sales\na,1\nb,2\n", ("store", "sales")),
        ("store\na;b\nc\nd\n", ("store",)),
    ],
)
def test_a_rival_separator_in_the_cells(read, content, names, wanted):
    assert read(content, wanted).names == names


def test_a_long_row_far_down_is_named(read):
    with pytest.raises(PolytaskError, match="row 302: 4 cells under a header of 2"):
        read("store,sales\n" + "a,1\n" * 300 + ",,,4\n")


def test_options_overrule_detection(read):
    raw = "store:sales\nМосква:1,234\n".encode("cp1251")
    table = read(raw, encoding="cp1251", spelling=Spelling(decimal=",", separator=":"))
    assert ids_of(table) == ["Москва"]
    assert read_numbers(table, "sales").tolist() == [1.234]
    assert_clean(read(SAME["tabs"], spelling=Spelling(separator="tab")))
    assert_clean(read(CLEAN.encode("utf-16-le"), encoding="utf-16-le"))


def test_a_title_that_is_also_a_column_name_is_not_the_header(read):
    assert_clean(read("Sales\n" + CLEAN, ["sales"]))


def test_without_wanted_names_the_header_may_have_an_unnamed_column(read):
    table = read("Report\n,a,b\n0,1,2\n1,3,4\n", [])
    assert (table.names, table.n_rows) == (("Unnamed: 0", "a", "b"), 2)


def test_a_pattern_finds_the_header(read):
    assert read("by,me,today\nx,y1,Y2\n1,2,3\n", ["y*"]).names == ("x", "y1", "Y2")
    assert matching("y*", ["x", "y1", "Y2"]) == ["y1", "Y2"]
    assert matching("w [kg]", ["W [kg]", "w k"]) == ["W [kg]"]


def test_a_column_named_par1_is_not_parquet(read):
    assert read("PAR1,sales\n1,2\n", ["sales"]).names == ("PAR1", "sales")


def test_rows_are_numbered_as_in_a_spreadsheet(read):
    table = read('Title\n\nstore,sales\n"two\nlines",1\n\nb,oops\n')
    with pytest.raises(PolytaskError, match="column 'sales', row 6: 'oops' is not a number"):
        read_numbers(table.take(np.array([1])), "sales")


def test_a_quoted_cell_may_hold_lines_with_separators(read):
    table = read('store,note,sales\na,"Dear all,\none, two, three, four",1\nb,,2\n')
    assert table["note"][0] == "Dear all,\none, two, three, four"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("store,sales\n", "no rows of data"),
        ("store,sales,sales\na,1,2\n", "more than one column named 'sales'"),
        ("store,sales\na,1\nb,2\nc,3,4\n", "row 4: 3 cells under a header of 2.*--separator"),
        ('store,sales\na,1\n"b,2\nc,3\n', "line 3: a quote is left open"),
        ('store,sales\na,1\n"b,2\nc,3\n"d,4\ne,5\n', "line 3: a quote is left open"),
        ("store,sales\na\0,1\n", "line 2: .*NUL"),
        (CLEAN.encode("utf-16-le"), "--encoding"),
        (b"store\n\x81\x8d\x90\n", "--encoding"),
        (SAME["gzip"][:-12], "damaged or cut short"),
        (SAME["parquet"][:-12], "damaged or cut short"),
        (SAME["excel"][:-200], "damaged or cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isprintable() else "",
)
def test_broken_files_get_a_message(read, content, message):
    with pytest.raises(PolytaskError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoding": "ascii"}, "--encoding ascii"),
        ({"encoding": "nonsense"}, "--encoding nonsense"),
        ({"spelling": Spelling(separator=";;")}, "--separator takes one character"),
    ],
)
def test_wrong_options_get_a_message(read, options, message):
    with pytest.raises(PolytaskError, match=message):
        read(CLEAN, **options)


def test_a_missing_file_or_column_is_named(read, tmp_path):
    with pytest.raises(PolytaskError, match=r"Cannot read .*absent\.csv"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(PolytaskError, match=r"no column 'sale'\. Did you mean 'sales'"):
        read("Report\n" + CLEAN, ["sale"])["sale"]


@pytest.mark.parametrize(
    ("content", "message", "stores"),
    [
        ("store,sales\na,1\nb\nc,3\n", "first row 3, end before", ["a", "b", "c"]),
        ('store,x,sales\na,",1\nb,",2\nc,u,3\n', "quotes join lines 2 to 3", ["a", "c"]),
    ],
)
def test_doubtful_rows_get_a_warning(read, content, message, stores):
    with pytest.warns(PolytaskWarning, match=message):
        assert ids_of(read(content)) == stores


def test_choosing_a_sheet(read):
    book = workbook(Old=[WANTED, ["a", 1]], New=ROWS)
    with pytest.warns(PolytaskWarning, match="Read sheet 'Old'.*--sheet"):
        assert ids_of(read(book)) == ["a"]
    assert_clean(read(book, sheet="new"))
    with pytest.raises(PolytaskError, match=r"no sheet 'x'.*'Old', 'New'"):
        read(book, sheet="x")


def test_excel_numbers_keep_their_digits_beside_text(read):
    table = read(workbook(Data=[WANTED, [7, 1.234567890123e-7], [1.5, "n/a"]]))
    assert ids_of(table) == ["7", "1.5"]
    assert_array_equal(read_numbers(table, "sales"), [1.234567890123e-7, np.nan])


def test_a_typed_excel_number_is_never_taken_for_thousands(read):
    book = workbook(Data=[[*WANTED, "x"], ["a", 1.234, "2,5"], ["b", "NA", "3,5"]])
    with pytest.raises(PolytaskError, match="--decimal"):
        read_numbers(read(book), "sales")
    table = read(book, spelling=Spelling(decimal=","))
    assert_array_equal(read_numbers(table, "sales"), [1.234, np.nan])


def test_too_many_columns(read):
    with pytest.raises(PolytaskError, match="10,001, but the limit is 10,000"):
        read(",".join(f"c{i}" for i in range(10_001)), spelling=Spelling(separator=","))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_too_many_bytes(read, monkeypatch, pack):
    monkeypatch.setattr(limits, "TEXT_BYTES", 500)
    with pytest.raises(PolytaskError, match=r"limit is 500\. Use Parquet"):
        read(pack(CLEAN.encode() * 20))
    assert_clean(read(SAME["parquet"]))
