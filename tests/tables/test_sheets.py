"""Merged cells, error cells and formulas, in each kind of workbook."""

import struct
import zipfile

import openpyxl
import pytest
import xlsxwriter
import xlwt

from polytask import PolytaskError
from polytask.tables.numbers import read_numbers
from polytask.tables.reading import read_table

# Each writer merges A2:A3, and puts an error in C3.
ROWS = [["task", "y", "note"], ["a", 1.5, "fine"], [None, 2.5], ["b", 3.5]]


def xlsx(path, stray=False):
    with xlsxwriter.Workbook(path) as book:
        book.add_worksheet("Cover")
        sheet = book.add_worksheet("Data")
        sheet.merge_range("A2:A3", "")
        for i, row in enumerate(ROWS):
            sheet.write_row(i, 0, row)
        sheet.write_formula("C3", "=Z1", None, "#REF!")
        if stray:
            sheet.write("ZZ9999", " ")


def xls(path):
    book = xlwt.Workbook()
    book.add_sheet("Cover")
    sheet = book.add_sheet("Data", cell_overwrite_ok=True)
    sheet.merge(1, 2, 0, 0)
    for i, row in enumerate(ROWS):
        for j, cell in enumerate(row):
            sheet.write(i, j, cell)
    sheet.row(2).set_cell_error(2, "#REF!")
    book.save(path)


def ods(path):
    def cell(value, more=""):
        if value is None:
            return "<table:covered-table-cell/>"
        kind = "string" if isinstance(value, str) else f'float" office:value="{value}'
        text = f"<text:p>{value}</text:p>"
        return f'<table:table-cell office:value-type="{kind}" {more}>{text}</table:table-cell>'

    rows = [list(map(cell, row)) for row in ROWS]
    rows[1][0] = cell("a", 'table:number-rows-spanned="2"')
    rows[2].append(cell("#REF!", 'office:string-value="" calcext:value-type="error"'))
    spaces = " ".join(f'xmlns:{n}="urn:{n}"' for n in ("office", "table", "text", "calcext"))
    lines = "".join(f"<table:table-row>{''.join(row)}</table:table-row>" for row in rows)
    with zipfile.ZipFile(path, "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="Data">{lines}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )


def xlsb(path):
    def record(kind, content=b""):
        head = [kind] if kind < 128 else [kind % 128 + 128, kind // 128]
        return bytes([*head, len(content)]) + content

    def text(value):
        return struct.pack("<I", len(value)) + value.encode("utf-16-le")

    sheet = record(129) + record(148, struct.pack("<4I", 0, 3, 0, 2)) + record(145)
    for i, row in enumerate(ROWS):
        sheet += record(0, struct.pack("<I13x", i))
        for j, cell in enumerate(row):
            if isinstance(cell, str):
                sheet += record(6, struct.pack("<I4x", j) + text(cell))
            elif cell:
                sheet += record(5, struct.pack("<I4xd", j, cell))
        sheet += record(3, struct.pack("<I4xB", 2, 23)) * (i == 2)
    sheet += record(146) + record(176, struct.pack("<4I", 1, 2, 0, 0)) + record(130)
    with zipfile.ZipFile(path, "w") as book:
        entry = record(156, bytes(8) + text("rId1") + text("Data"))
        book.writestr("xl/workbook.bin", entry + record(144) + record(132))
        link = '<Relationship Id="rId1" Type="worksheet" Target="worksheets/sheet1.bin"/>'
        book.writestr("xl/_rels/workbook.bin.rels", f"<Relationships>{link}</Relationships>")
        root = "http://schemas.openxmlformats.org/officeDocument/2006/relationships/officeDocument"
        link = f'<Relationship Id="rId1" Type="{root}" Target="xl/workbook.bin"/>'
        book.writestr("_rels/.rels", f"<Relationships>{link}</Relationships>")
        book.writestr("xl/worksheets/sheet1.bin", sheet)


@pytest.mark.parametrize("write", [xlsx, lambda path: xlsx(path, stray=True), xls, ods, xlsb])
def test_merged_cells_are_filled_and_an_error_is_named_where_it_is_used(write, tmp_path):
    write(tmp_path / "book")
    table = read_table(tmp_path / "book", ["task", "y"])
    assert table["task"].to_list() == ["a", "a", "b"]
    assert read_numbers(table, "y").tolist() == [1.5, 2.5, 3.5]
    with pytest.raises(PolytaskError, match="column 'note', row 3: '#REF!' in cell C3"):
        table["note"]


def saved(path, rows, *merged):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(path)
    return read_table(path, ["task", "y"])


def test_titles_headers_and_notes_may_be_merged_too(tmp_path):
    rows = [["Task"], ["task", "Sizes"], [None, "x", "y"], ["a", 1], ["b", 2, 3], ["Source: us"]]
    table = saved(tmp_path / "t.xlsx", rows, "A1:C1", "A2:A3", "B2:C2", "B4:C4", "A6:C6")
    assert table.names == ("task", "x", "y")
    assert table["y"].to_list() == [1, 3, None]


def test_a_column_that_is_two_cells_wide_is_one_column(tmp_path):
    table = saved(tmp_path / "t.xlsx", [["y", None, "task"], [1, None, "a"]], "A1:B1", "A2:B2")
    assert table.names == ("y", "task")


def test_a_formula_with_no_stored_value_is_named(tmp_path):
    table = saved(tmp_path / "t.xlsx", [["task", "y", "z"], ["a", "#N/A", "=1+1"], ["b", 1, "=2"]])
    assert read_numbers(table, "y")[1] == 1
    with pytest.raises(PolytaskError, match="formula in cell C2 has no stored value"):
        table["z"]


@pytest.mark.parametrize("stored", [(0, 0), (0, 2)])
def test_zeros_that_stand_in_for_every_formula_are_no_values(stored, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "y")
        for row, value in enumerate(stored, 1):
            sheet.write_formula(row, 0, f"=2*{row - 1}", None, value)
    table = read_table(tmp_path / "t.xlsx")
    if any(stored):
        assert table["y"].to_list() == [0, 2]
    else:
        with pytest.raises(PolytaskError, match="cell A2 has no stored value"):
            table["y"]
