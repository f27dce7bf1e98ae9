"""What calamine does not tell of a sheet: error cells, formulas with no value, and merged cells."""

from __future__ import annotations

import io
import re
import struct
import zipfile
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree import ElementTree

Place = tuple[int, int]  # row and column, from 0

NO_VALUE = "#NO VALUE!"

_ERRORS = {0: "#NULL!", 7: "#DIV/0!", 15: "#VALUE!", 23: "#REF!", 29: "#NAME?", 36: "#NUM!"}
_ERRORS |= {42: "#N/A"}
_WORTH_PARSING = re.compile(rb"""\st=["']e["']|[<:]f[ >/]|mergeCell""")
_ROW, _ERROR_CELLS, _SHEET, _MERGE = 0, (3, 11), 156, 176  # record types of .xlsb


class Marks(NamedTuple):
    errors: dict[Place, str]
    merged: list[tuple[Place, Place]]  # first and last cell


def marks_of(raw: bytes, sheet: int) -> Marks:
    """`sheet` is its position in the workbook."""
    if not raw.startswith(b"PK"):
        return _of_xls(raw, sheet)
    with zipfile.ZipFile(io.BytesIO(raw)) as archive:
        if "content.xml" in archive.namelist():
            return _of_ods(archive.read("content.xml"), sheet)
        if "xl/workbook.bin" in archive.namelist():
            book = _records(archive.read("xl/workbook.bin"))
            entry = [data for kind, data in book if kind == _SHEET][sheet]
            link = entry[12 : 12 + 2 * int.from_bytes(entry[8:12], "little")].decode("utf-16-le")
            return _of_xlsb(_linked(archive, "workbook.bin", link))
        index = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        link = _attributes(index.findall(".//{*}sheet")[sheet])["id"]
        is_stale = any(part.get("fullCalcOnLoad") for part in index.iterfind("{*}calcPr"))
        return _of_xlsx(_linked(archive, "workbook.xml", link), is_stale)


def place_of(name: str) -> Place:
    """B5 as (4, 1)."""
    letters = name.rstrip("0123456789")
    column = sum((ord(letter) - 64) * 26**i for i, letter in enumerate(reversed(letters)))
    return int(name[len(letters) :]) - 1, column - 1


def name_of(row: int, column: int) -> str:
    letters = ""
    while column >= 0:
        letters, column = chr(65 + column % 26) + letters, column // 26 - 1
    return f"{letters}{row + 1}"


def _attributes(element: ElementTree.Element) -> dict[str, str]:
    return {name.rpartition("}")[2]: value for name, value in element.items()}


def _linked(archive: zipfile.ZipFile, book: str, link: str) -> bytes:
    links = ElementTree.fromstring(archive.read(f"xl/_rels/{book}.rels"))
    target = {link.get("Id"): link.get("Target", "") for link in links}[link]
    wanted = "xl/" + target.lstrip("/").removeprefix("xl/").lower()
    return archive.read({name.lower(): name for name in archive.namelist()}[wanted])


def _of_xlsx(xml: bytes, is_stale: bool) -> Marks:
    """`is_stale` says that the workbook asks to be worked out again when it is opened."""
    marks, formulas, row = Marks({}, []), {}, -1
    for _, element in ElementTree.iterparse(io.BytesIO(xml)) if _WORTH_PARSING.search(xml) else ():
        if element.tag.endswith("}mergeCell"):
            corners = element.attrib["ref"].split(":")
            marks.merged.append((place_of(corners[0]), place_of(corners[-1])))
        elif element.tag.endswith("}row"):
            row, column, space = int(element.get("r", row + 2)) - 1, -1, element.tag[:-3]
            for cell in element:
                column = place_of(name)[1] if (name := cell.get("r")) else column + 1
                kind, value = cell.get("t"), cell.findtext(f"{space}v")
                if kind == "e":
                    marks.errors[row, column] = value or NO_VALUE
                elif cell.find(f"{space}f") is not None and kind != "inlineStr":
                    formulas[row, column] = value
                    if not value and (kind != "str" or value is None):  # "" is a value
                        marks.errors[row, column] = NO_VALUE
            element.clear()
    if is_stale and set(formulas.values()) == {"0"}:  # XlsxWriter's stand-in for every value
        marks.errors.update(dict.fromkeys(formulas, NO_VALUE))
    return marks


def _of_xls(raw: bytes, position: int) -> Marks:
    import xlrd  # only this old format needs it

    book = xlrd.open_workbook(
        file_contents=raw, on_demand=True, logfile=io.StringIO(), ignore_workbook_corruption=True
    )
    sheet = book.sheet_by_index(position)
    errors = {
        (row, column): _ERRORS.get(int(sheet.cell_value(row, column)), NO_VALUE)
        for row in range(sheet.nrows)
        for column, kind in enumerate(sheet.row_types(row))
        if kind == xlrd.XL_CELL_ERROR
    }
    return Marks(errors, [])


def _records(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Each has a type and a size, written seven bits to a byte, and then its content."""
    stream = io.BytesIO(data)

    def number() -> int:
        byte = stream.read(1)[0]
        return byte if byte < 128 else byte - 128 + 128 * number()

    while stream.tell() < len(data):
        yield number(), stream.read(number())


def _of_xlsb(data: bytes) -> Marks:
    marks, row = Marks({}, []), 0
    for kind, content in _records(data):
        if kind == _ROW:
            [row] = struct.unpack_from("<I", content)
        elif kind in _ERROR_CELLS:
            column, code = struct.unpack_from("<I4xB", content)
            marks.errors[row, column] = _ERRORS.get(code, NO_VALUE)
        elif kind == _MERGE:
            top, bottom, left, right = struct.unpack_from("<4I", content)
            marks.merged.append(((top, left), (bottom, right)))
    return marks


def _of_ods(xml: bytes, position: int) -> Marks:
    marks, row = Marks({}, []), 0
    sheet = ElementTree.fromstring(xml).findall("{*}body/{*}spreadsheet/{*}table")[position]
    for line in sheet.iterfind(".//{*}table-row"):
        column = 0
        for cell in line:
            own = _attributes(cell)
            down, across = (int(own.get(f"number-{n}-spanned", 1)) for n in ("rows", "columns"))
            if down * across > 1:
                marks.merged.append(((row, column), (row + down - 1, column + across - 1)))
            if any(key.endswith("}value-type") and kind == "error" for key, kind in cell.items()):
                marks.errors[row, column] = "".join(cell.itertext()).strip() or NO_VALUE
            elif "formula" in own and "value-type" not in own and not len(cell):
                marks.errors[row, column] = NO_VALUE
            column += int(own.get("number-columns-repeated", 1))
        row += int(_attributes(line).get("number-rows-repeated", 1))
    return marks
