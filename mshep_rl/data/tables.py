"""The rows of a CSV file or a workbook, without the titles and totals that people put around them.

Cells stay text, since `007` and `1/2` are answers, and not a number and a date.
"""

import csv
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from decimal import Decimal
from fractions import Fraction
from itertools import chain, islice, zip_longest
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from mshep_rl.data import limits
from mshep_rl.data.formats import KNOWN_KEYS
from mshep_rl.data.formats.base import PROBLEM_KEYS
from mshep_rl.data.formats.cells import TOTAL, TURN_KEYS, Cell, unique_keys, usual_spelling
from mshep_rl.data.formats.gold_column import names_gold
from mshep_rl.data.options import Columns, Reading
from mshep_rl.errors import DataError

logger = logging.getLogger(__name__)

Rows = Iterator[tuple[str, object]]
"""Each row, after its place for messages. One that cannot be parsed comes as a ValueError, if reading can go on."""
_Lines = Iterator[tuple[str, list[Cell]]]
"""The cells of each line of a table, after its place."""

_HEAD_LINES = 50
_LONGEST_HEADER = 2**16
_LONGEST_CELL = 32_767
_DECORATION = re.compile(r"[-–—=_:]*|```|[(\[][a-z %]{2,}[)\]]")
"""A cell of a rule, of a code fence or of a row of units."""


def csv_rows(lines: Iterator[str], path: Path, reading: Reading | None) -> Rows:
    """Yields the rows of a CSV file. With no `reading`, its first line is the header, as it is for OpenRLHF."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.ROW_SIZE))
    head = list(islice(lines, _HEAD_LINES))
    if not any(map(str.strip, head)):
        return
    declared = re.match(r'"?sep=(.)', head[0], re.IGNORECASE)
    usual = ",;\t|" if ".csv" in path.name.lower() else "\t,;|"
    marks = (reading and reading.delimiter) or (declared[1] if declared else usual)
    starts = [number for number, line in enumerate(head) if line.strip()]

    def fit(choice: tuple[int, str]) -> tuple[int, int]:
        number, mark = choice
        cells = next(csv.reader([head[number][:_LONGEST_HEADER]], delimiter=mark, skipinitialspace=True))
        return _fit_as_header(cells, reading or Reading())

    start, delimiter = max(((number, mark) for number in starts[: None if reading else 1] for mark in marks), key=fit)
    reader = csv.reader(chain(head[start:], lines), delimiter=delimiter, skipinitialspace=delimiter != " ", strict=True)

    def placed() -> _Lines:
        place = f"{path}, line {start + 1}"
        try:
            for cells in reader:
                yield place, cells
                place = f"{path}, line {start + reader.line_num + 1}"
        except csv.Error as error:
            raise DataError(f"{place}: not valid CSV with {delimiter!r} between cells ({error})") from None

    yield from _under_header(placed(), reading or Reading(), delimiter, has_title=start > starts[0] + bool(declared))


def workbook_rows(path: Path, reading: Reading) -> Rows:
    """Yields the rows of a workbook's one visible sheet that has a column of problems."""
    from openpyxl import load_workbook

    try:
        with ZipFile(path) as archive:
            limits.check(sum(part.file_size for part in archive.infolist()), limits.JSON_SIZE, "it", "bytes")
        with closing(load_workbook(path, True, data_only=True)) as values, closing(load_workbook(path, True)) as typed:
            sheets = {}
            for sheet in (sheet for sheet in values.worksheets if sheet.sheet_state == "visible"):
                lines = _sheet_lines(sheet, typed[sheet.title], path)
                head = list(islice(lines, _HEAD_LINES))
                fits = [_fit_as_header(cells, reading) for _, cells in head] or [(0, 0)]
                start = fits.index(max(fits))
                sheets[sheet.title] = max(fits), chain(head[start:], lines), any(filled for _, filled in fits[:start])
            best, table, has_title = max(sheets.values(), key=lambda found: found[0])
            # A sheet of notes may list the names of the columns, one in each row.
            tables = [name for name, ((known, _), _, _) in sheets.items() if known > 1 or 0 < known == best[0]]
            if len(tables) > 1:
                raise DataError(f"{path}: the sheets {', '.join(tables)} all hold problems. Hide all but one")
            yield from _under_header(table, reading, None, has_title)
    except DataError:
        raise
    except (BadZipFile, KeyError, SyntaxError, TypeError, ValueError) as error:
        raise DataError(f"{path}: not readable as an .xlsx workbook ({error}). Save it as one, or as CSV") from None


def _sheet_lines(values: Cell, typed: Cell, path: Path) -> _Lines:
    """Yields the lines of a sheet, which is given once with its formulas' values, and once as it was typed."""
    values.reset_dimensions()  # Some programs state a wrong size, which would cut the sheet short.
    typed.reset_dimensions()
    for number, (cells, as_typed) in enumerate(zip(values.rows, typed.rows, strict=True), 1):
        yield f"{path}, sheet {values.title} row {number}", list(map(_as_text, cells, as_typed))


def _as_text(cell: Cell, typed: Cell) -> Cell:
    """Returns a cell as a person would have typed it. A date stays one, since it may have been typed as `1/2`."""
    if cell.value is None:
        return "#NOT_CALCULATED!" if typed.data_type == "f" and cell.data_type == "n" else ""
    if cell.data_type == "s" and len(cell.value) == _LONGEST_CELL:
        return "#CUT_AT_THE_CELL_LIMIT!"
    if cell.data_type != "n":
        return cell.value if cell.data_type == "d" else str(cell.value).replace("_x000D_\n", "\n")
    number = Decimal(f"{cell.value:.15g}" if isinstance(cell.value, float) else cell.value)  # As Excel rounds.
    if re.search(r'(?<!["\\])%', cell.number_format):
        return f"{number.scaleb(2):f}%"
    fraction = Fraction(number).limit_denominator(1000)
    return str(fraction) if "?/" in cell.number_format and abs(fraction - cell.value) < 1e-12 else f"{number:f}"


def _problem_names(columns: Columns | None) -> list[str]:
    if columns and columns.problem:
        return [usual_spelling(columns.problem), usual_spelling(columns.problem.partition(".")[0])]
    return [*PROBLEM_KEYS, *TURN_KEYS]


def _fit_as_header(cells: Iterable[Cell], reading: Reading) -> tuple[int, int]:
    """Counts a line's known names, if the problem's is among them, and its filled cells. The header has the most."""
    names = [name for name in map(usual_spelling, cells) if name]
    known = KNOWN_KEYS.union(usual_spelling(name) for _, name in reading.columns or () if name)
    problems = set(names).intersection(_problem_names(reading.columns))
    return len(problems.union(known.intersection(names), filter(names_gold, names))) if problems else 0, len(names)


def _under_header(lines: _Lines, reading: Reading, delimiter: str | None, has_title: bool) -> Rows:
    """Yields the rows under the first line. A workbook has no `delimiter`."""
    place, names = next(lines, ("", []))
    if has_title:
        logger.warning("%s is taken for the header, and what stands above it is left out.", place)
    header = [str(name).strip() for name in names]
    spelled = list(map(usual_spelling, header))
    problem = next((spelled.index(name) for name in _problem_names(reading.columns) if name in spelled), None)
    named = reading.columns and reading.columns.answer
    golds = [k for k, name in enumerate(spelled) if (name == usual_spelling(named) if named else names_gold(name))]
    is_latex = False
    for place, cells in lines:
        texts = [str(cell).strip() for cell in cells]
        if all(map(_DECORATION.fullmatch, texts)):
            continue
        question = texts[problem] if problem is not None and problem < len(texts) else ""
        if TOTAL.fullmatch(question) or (re.fullmatch(r"-*[\d.]*", question) and any(map(TOTAL.fullmatch, texts))):
            logger.warning("%s is a row of totals, and is left out.", place)
            continue
        try:
            if texts == header:
                raise ValueError("the header is repeated here")
            if delimiter and len(cells) != len(header):
                raise ValueError(
                    f"the row has {len(cells)} cells under the header {header!r:.200}. A cell that holds {delimiter!r} "
                    "needs quotes, and a note must go. For another mark between cells, use `mshep convert --delimiter`"
                )
            for k in golds:
                if k < len(cells) and not reading.answers_as_given:
                    is_latex = is_latex or "\\" in texts[k]
                    _refuse_unclear_number(header[k], texts[k], delimiter, is_latex)
            # A spreadsheet leaves columns with neither a name nor a value.
            columns = enumerate(zip_longest(header, cells, fillvalue=""), 1)
            row: object = unique_keys([(name or f"column_{k}", cell) for k, (name, cell) in columns if name or cell])
        except ValueError as error:
            row = error
        yield place, row


def _refuse_unclear_number(name: str, text: str, delimiter: str | None, is_latex: bool) -> None:
    """Refuses a gold answer whose value depends on the country or the trade of whoever saved the table."""
    if re.fullmatch(r"\(\$?\d[\d.]*\)|\d[\d.,]*-", text):
        raise ValueError(f"`{name}` is {text}, which may be a negative number: write its sign first, or no brackets")
    if delimiter == ";":  # Semicolons stand between cells in the countries that write a decimal comma.
        unclear = r"\d[\d.\s]*(?<! ),\d+|[1-9]\d{0,2}(\.\d{3})+"
    else:  # Among answers in LaTeX, as in MATH, `1,2` is a list.
        unclear = r"0,\d{3}" if is_latex else r"0,\d+|\d[\d.\s]*(?<! ),(\d\d?|\d{4,})"
    if re.fullmatch(rf"[-$€ ]*({unclear})[^\d,]*", text):
        raise ValueError(
            f"`{name}` is {text}, which may have a decimal comma, or a point between thousands. Write a number as "
            "1234.5 or 3.1420, and a list as `1, 2`"
        )
