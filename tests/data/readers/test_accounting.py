"""Every row and column of a file is used, or is named as left out, or is refused."""

import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from helpers import write_csv

import bochner

pytestmark = pytest.mark.usefixtures("scratch")
PARAMS = np.random.default_rng(0).random((12, 2))
VALUES = PARAMS @ [[1.0, 2], [4, 5]]
BOX = {"a": (0, 1), "b": (0, 1)}


def check(runs, params=PARAMS, values=VALUES):
    np.testing.assert_array_equal(runs.params, params)
    np.testing.assert_array_equal(runs.values, values)


@pytest.mark.parametrize("index", [True, False])
def test_the_header_that_pandas_gives_an_array(index):
    wide = np.hstack([VALUES, VALUES + 3])
    pd.DataFrame(PARAMS + 5).to_csv("x.csv", index=index)
    pd.DataFrame(wide).to_csv("y.csv", index=index)
    check(bochner.read_runs("x.csv", "y.csv"), PARAMS + 5, wide)


def test_such_a_header_is_refused_where_it_could_be_a_run():
    write_csv("x.csv", "0,1,2", np.arange(36).reshape(12, 3) % 5)
    with pytest.raises(bochner.InputError, match=r"line 1.*a header or a run"):
        bochner.read_runs("x.csv", outputs="3")


def test_an_index_and_a_run_column_are_no_inputs():
    write_csv("runs.csv", ",run,a,b,u1,u2", np.arange(12), 20 - np.arange(12), PARAMS, VALUES)
    check(runs := bochner.read_runs("runs.csv", outputs="u*"))
    assert runs.ids.tolist() == list(range(20, 8, -1))


def test_positions_count_the_files_columns():
    write_csv("runs.dat", "%eval_id,interface,x1,x2,mass,stress", 1 + np.arange(12), ["NO_ID"] * 12, PARAMS, VALUES)
    Path("runs.dat").write_text(Path("runs.dat").read_text().replace(",", " "))
    check(bochner.read_runs("runs.dat", outputs="5-6"))
    for outputs, cause in [("5-7", "has 6 columns"), ("2,5-6", "'interface': 'NO_ID' is not a number")]:
        with pytest.raises(bochner.InputError, match=cause):
            bochner.read_runs("runs.dat", outputs=outputs)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (['"2,345.10"'] * 12, "column 'force': '2,345.10'"),
        (["FAILED"] * 9 + [1.5] * 3, "column 'force': 'FAILED'"),
        ([1.5] * 11 + ["FAILED"], "line 13, column 'force'"),
    ],
)
def test_an_output_with_text_in_it_is_refused(cells, cause):
    write_csv("runs.csv", "a,b,u,force", PARAMS, VALUES[:, 0], cells)
    with pytest.raises(bochner.InputError, match=cause):
        bochner.read_runs("runs.csv", inputs=BOX)


def test_a_varying_column_that_the_inputs_do_not_list():
    write_csv("runs.csv", "a,b,c,g,u1,u2", PARAMS, PARAMS[::-1, 0], [9.81] * 12, VALUES)
    with pytest.raises(bochner.InputError, match=r"c varies.*--ignore"):
        bochner.read_runs("runs.csv", inputs=BOX, outputs="u*")
    with pytest.warns(bochner.Warning, match="g is left out: it is the same in every run"):
        check(bochner.read_runs("runs.csv", inputs=BOX, outputs="u*", ignore="c"))


@pytest.mark.parametrize("row", [0, 5])
def test_a_row_that_starts_with_an_error_value_is_named(row):
    write_csv(
        "runs.csv", "a,b,u1,u2", ["#REF!" if k == row else x for k, x in enumerate(PARAMS[:, 0])], PARAMS[:, 1], VALUES
    )
    with pytest.raises(bochner.InputError, match=f"line {row + 2}, column 'a': '#REF!'"):
        bochner.read_runs("runs.csv", outputs="u*")


def test_a_row_that_is_commented_out_is_named():
    write_csv(
        "runs.csv", "a,b,u1,u2", [f"#{x}" if k == 3 else x for k, x in enumerate(PARAMS[:, 0])], PARAMS[:, 1], VALUES
    )
    with pytest.warns(bochner.Warning, match="commented out.*lines 5"):
        assert len(bochner.read_runs("runs.csv", outputs="u*")) == 11


def test_a_wildcard_leaves_a_declared_input_alone():
    write_csv("runs.csv", "u_inlet,b,u_1,u_2", PARAMS, VALUES)
    check(bochner.read_runs("runs.csv", outputs="u*", inputs={"u_inlet": (0, 1), "b": (0, 1)}))


def test_a_quoted_cell_of_two_lines():
    write_csv("runs.csv", 'case,"a\n[m]",b,u1,u2', [f'"run\n{k}, again"' for k in range(12)], PARAMS, VALUES)
    check(runs := bochner.read_runs("runs.csv", inputs=BOX))
    assert runs.ids[3] == "run 3, again"


def test_a_workbook_that_declares_too_few_rows():
    book = openpyxl.Workbook()
    for row in [["a", "b", "u1", "u2"], *np.hstack([PARAMS, VALUES]).round(9).tolist()]:
        book.active.append(row)
    book.save("whole.xlsx")
    with zipfile.ZipFile("whole.xlsx") as whole, zipfile.ZipFile("runs.xlsx", "w") as stale:
        for name in whole.namelist():
            stale.writestr(name, whole.read(name).replace(b'ref="A1:D13"', b'ref="A1:D8"'))
    check(bochner.read_runs("runs.xlsx", outputs="u*"), PARAMS.round(9), VALUES.round(9))


def test_one_run_a_column():
    write_csv("x.csv", "a,b", PARAMS)
    np.savetxt("y.txt", VALUES.T)
    np.savez("both.npz", params=PARAMS.T, values=np.hstack([VALUES, VALUES]).T)
    np.savez("one.npz", params=PARAMS, values=VALUES.T)
    write_csv(
        "runs.csv",
        "name," + ",".join(f"case{k}" for k in range(12)),
        ["a", "b", "u1", "u2"],
        np.hstack([PARAMS, VALUES]).T,
    )
    for runs in (
        bochner.read_runs("x.csv", "y.txt"),
        bochner.read_runs("one.npz"),
        bochner.read_runs("runs.csv", outputs="u*"),
    ):
        check(runs)
    check(bochner.read_runs("both.npz"), values=np.hstack([VALUES, VALUES]))


def test_a_column_of_text_is_a_category_or_is_named_or_refused(rng):
    params, material = rng.random((40, 2)), rng.choice(["steel", "alu"], 40)
    write_csv(
        "runs.csv",
        "a,material,b,u,v",
        params[:, 0],
        material,
        params[:, 1],
        params.sum(axis=1),
        params[:, 0] + (material == "alu"),
    )
    s = bochner.fit("runs.csv", inputs=BOX | {"material": ["steel", "alu"]})
    np.testing.assert_allclose(s.predict({"a": 0.5, "b": 0.25, "material": "alu"}), [[0.75, 1.5]])
    with pytest.warns(bochner.Warning, match="material is left out.*declare it"):
        needless, needed = (bochner.read_runs("runs.csv", outputs=one, ignore=other) for one, other in ("uv", "vu"))
    assert bochner.fit(needless).error < 1e-12
    with pytest.raises(bochner.InputError, match="'material' was left out as text, but it explains"):
        bochner.fit(needed, effort="quick")
    assert len(bochner.fit(bochner.read_runs("runs.csv", params="a,b,material")).inputs) == 3


def test_labels_that_look_like_numbers():
    write_csv("runs.csv", "grade,a,u", ["304", "316L", "304"] * 4, PARAMS[:, 0], VALUES[:, 0])
    runs = bochner.read_runs("runs.csv", inputs={"grade": bochner.Choice(["304", "316L"]), "a": (0, 1)})
    assert runs.params[:2, 0].tolist() == ["304", "316L"]


def test_a_missing_and_a_stray_file_do_not_shift_the_rest():
    write_csv("x.csv", "a,b", PARAMS)
    Path("out").mkdir()
    for run in {*range(1, 14)} - {5}:
        np.save(f"out/run{run}.npy", VALUES[0])
    with pytest.raises(bochner.InputError, match="Missing numbers: 5"):
        bochner.read_runs("x.csv", "out")


def test_two_tables_are_matched_by_label_and_checked_by_their_inputs():
    labels, order = np.array([f"case {letter}" for letter in "abcdefghijkl"]), np.arange(12)[::-1]
    write_csv("x.csv", "case,a,b", labels, PARAMS)
    write_csv("y.csv", "case,b,u1,u2", labels[order], PARAMS[order, 1], VALUES[order])
    check(bochner.read_runs("x.csv", "y.csv"))
    write_csv("y.csv", "b,u1,u2", PARAMS[order, 1], VALUES[order])
    with pytest.raises(bochner.InputError, match="b is not that of the matching point"):
        bochner.read_runs("x.csv", "y.csv")


def test_a_row_of_units_reaches_the_quantities():
    write_csv("runs.csv", "a,b,stress,gap\n[m],[m],[MPa],[-]", PARAMS, VALUES)
    assert [quantity.label for quantity in bochner.read_runs("runs.csv", inputs=BOX).outputs] == ["stress [MPa]", "gap"]
