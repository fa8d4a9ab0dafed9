import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bochner
from bochner.data.readers.columns import Columns
from bochner.data.readers.tables import read_table
from bochner.data.writing import write_table

CLEAN = "length,load,u\n1.5,-2,0.001\n2.25,30,4\n3,1000.5,5.5\n"
VALUES = [[1.5, -2, 0.001], [2.25, 30, 4], [3, 1000.5, 5.5]]
SPELLINGS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "tabs for alignment": "length\tload\tu\n1.5\t\t-2\t0.001\n2.25\t30\t\t\t4\n3\t1000.5\t5.5\n",
    "aligned spaces": " length    load      u\n    1.5      -2  0.001\n   2.25      30      4\n  3  1000.5  5.5\n",
    "spaces after commas": CLEAN.replace(",", ", "),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas and tabs": CLEAN.replace(",", "\t").replace(".", ","),
    "decimal commas and spaces": CLEAN.replace(",", " ").replace(".", ","),
    "quoted decimal commas": 'length,load,u\n"1,5",-2,"0,001"\n"2,25",30,4\n3,"1000,5","5,5"\n',
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "title": "Runs of 3 May 2026, second batch\n\n" + CLEAN,
    "padded title": "Beam study,,\n2026,,\n,,\n" + CLEAN,
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "comments": "# made by the solver\n" + CLEAN.replace("2.25", "# restart\n2.25"),
    "commented header": "# " + CLEAN,
    "units": CLEAN.replace("u\n", "u\n[m],[kN],[-]\n"),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "empty columns": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "rows that end in a separator": CLEAN.replace("\n", ",\n").replace("u,\n", "u\n"),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "Fortran": CLEAN.replace("0.001", "1.0D-03").replace("30", "3d+1"),
    "typeset minus": CLEAN.replace("-", "−"),
    "names of runs": "case,length,load,u\nfirst,1.5,-2,0.001\nsecond,2.25,30,4\nthird,3,1000.5,5.5\n",
    "R's row names": '"length" "load" "u"\n"a" 1.5 -2 0.001\n"b" 2.25 30 4\n"c" 3 1000.5 5.5\n',
}


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "runs.csv").write_bytes(text.encode(encoding))
    return read_table(tmp_path / "runs.csv")


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_gives_the_clean_table(spelling, tmp_path):
    columns = Columns.of(read(tmp_path, SPELLINGS[spelling]))
    assert columns.labels(columns.numeric) == ["length", "load", "u"]
    assert columns.numbers(columns.numeric).tolist() == VALUES


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings(encoding, tmp_path):
    table = read(tmp_path, CLEAN.replace("length", "Länge µm").replace("load", "T °C"), encoding)
    assert table.names == ("Länge µm", "T °C", "u")
    assert table.values.tolist() == VALUES


@pytest.mark.parametrize("title", ["", "My runs\n", "# seed 5\n"])
def test_no_header(title, tmp_path):
    table = read(tmp_path, title + CLEAN.split("\n", 1)[1])
    assert table.names is None
    assert table.values.tolist() == VALUES


def test_times_as_names(tmp_path):
    table = read(tmp_path, "k,0.1,0.2\n1.5,2,3\n2.5,3,4\n3.5,4,5\n")
    assert table.names == ("k", "0.1", "0.2")
    assert len(table.values) == 3


def test_one_column_with_decimal_commas(tmp_path):
    assert read(tmp_path, "u\n1,5\n2,25\n").values.tolist() == [[1.5], [2.25]]
    assert read(tmp_path, "a,b\n1,5\n2,25\n").values.tolist() == [[1, 5], [2, 25]]


@pytest.mark.parametrize("row", [0, 1, 2])
@pytest.mark.parametrize("gap", ["", "NA", "nan", "#N/A"])
def test_gaps_are_nan(gap, row, tmp_path):
    lines = CLEAN.splitlines()
    lines[row + 1] = lines[row + 1].rsplit(",", 1)[0] + "," + gap
    values = read(tmp_path, "\n".join(lines)).values
    assert np.argwhere(np.isnan(values)).tolist() == [[row, 2]]
    assert len(values) == 3


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no table"),
        ("a,b\n", "no table"),
        ("1,5\n2,25\n", "decimal comma"),
        ("a\tb\n1,234\t5\n2,500\t6\n", "decimals or thousands"),
        ("a;b\n1,5;2.5\n2;3\n", "line 2 has '2.5'"),
        (CLEAN + "4,5\n5,6,7\n6,7,8\n", "line 5: 2 cells"),
        (CLEAN + "4,failed,6\n5,6,7\n6,7,8\n", "line 5, column 'load': 'failed'"),
        (CLEAN.replace("-2", "failed") + "5,6,7\n", "line 2, column 'load': 'failed'"),
        (CLEAN.replace("1.5,-2,0.001", "1.5,-2") + "5,6,7\n", "line 2: 2 cells"),
        (CLEAN.replace("30", "1_000") + "5,6,7\n6,7,8\n", "'1_000'"),
        (SPELLINGS["names of runs"] + "Mean,2,300,3\n", "summary"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(text, cause, tmp_path):
    with pytest.raises(bochner.InputError, match=cause):
        read(tmp_path, text)


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in [["Beam study"], [], ["length", "load", "u"], *VALUES[:2], [], VALUES[2]]:
        book.active.append([None, *row])
    book.create_sheet("notes").append(["nothing here"])
    book.save(tmp_path / "runs.xlsx")
    table = read_table(tmp_path / "runs.xlsx")
    assert (table.names, table.values.tolist()) == (("length", "load", "u"), VALUES)
    book.create_sheet("more").append([1, 2])
    book.save(tmp_path / "runs.xlsx")
    with pytest.raises(bochner.InputError, match="Name one"):
        read_table(tmp_path / "runs.xlsx")
    assert read_table(tmp_path / "runs.xlsx", "more").values.tolist() == [[1, 2]]


def test_names_that_look_like_formulas_stay_text(tmp_path):
    names = ["=SUM(A1)", '<b>"x", y', "@z", "-0.5"]
    write_table(tmp_path / "out.csv", names, [[1.5, 2, 3, 4]] * 2)
    assert (tmp_path / "out.csv").read_text().startswith('\'=SUM(A1),"<b>""x"", y",\'@z,-0.5\n')
    assert read_table(tmp_path / "out.csv").names == tuple(names)


@given(st.integers(1, 6), st.integers(1, 5), st.sampled_from([",", ";", "\t", " "]), st.booleans(), st.integers(0, 999))
def test_numbers_survive_exactly(tmp_path_factory, rows, columns, delimiter, header, seed):
    rng, path = np.random.default_rng(seed), tmp_path_factory.mktemp("table") / "runs.txt"
    values = rng.normal(size=(rows, columns)) * 10.0 ** rng.integers(-20, 20, columns)
    np.savetxt(path, values, delimiter=delimiter, header=delimiter.join(f"x{j}" for j in range(columns)) * header)
    table = read_table(path)
    assert (table.values == values).all()
    assert table.names == (tuple(f"x{j}" for j in range(columns)) if header else None)


@pytest.mark.parametrize("cell", ["(3.7)", "3.7-", "37%"])
def test_a_column_of_dressed_numbers_is_refused_and_not_dropped(cell, tmp_path):
    (tmp_path / "t.csv").write_text(f"a,b,c\n1.5,2,{cell}\n2.5,3,{cell}\n")
    with pytest.raises(ValueError, match="line 2, column 'c'"):
        read_table(tmp_path / "t.csv")


def test_a_column_of_nan_without_a_header_is_kept(tmp_path):
    (tmp_path / "t.csv").write_text("1,nan,\n2,nan,\n")
    assert read_table(tmp_path / "t.csv").values.shape == (2, 2)
