"""Runs, distributions, meshes and Gram matrices from files."""

import numpy as np
import pytest
import pyvista
from scipy import io, sparse, stats

import bochner
from bochner.data.readers.observations import read_gram
from bochner.data.writing import write_mesh
from bochner.names import column_names

pytestmark = pytest.mark.usefixtures("scratch")
PARAMS = np.random.default_rng(0).random((12, 2))
VALUES = PARAMS @ [[1.0, 2, 3], [4, 5, 6]]


def table(name, header, *columns):
    np.savetxt(name, np.column_stack(columns), "%.17g", ",", header=header, comments="")


def check(runs, names=()):
    assert (np.asarray(runs.params) == PARAMS).all()
    assert (np.asarray(runs.values) == VALUES).all()
    assert (column_names(runs.params) or ()) == names


def test_array_files():
    np.savez("runs.npz", Params=PARAMS, Values=VALUES)
    io.savemat("runs.mat", {"X": PARAMS, "Y": VALUES, "y": VALUES[:, 0]})
    np.save("x.npy", PARAMS)
    np.save("y.npy", VALUES)
    check(bochner.read_runs("runs.npz"))
    check(bochner.read_runs("runs.mat:X", "runs.mat:Y"))
    check(bochner.read_runs("x.npy", "y.npy"))
    assert bochner.read_runs("runs.mat:X", "runs.mat:y").values.shape == (12,)
    with pytest.raises(bochner.InputError, match="holds X, Y, y"):
        bochner.read_runs("runs.mat")
    with pytest.raises(bochner.InputError, match="--values"):
        bochner.read_runs("x.npy")


@pytest.mark.parametrize("name", ["runs.npz", "runs.npy", "runs.mat", "runs.xlsx", "runs.csv"])
@pytest.mark.parametrize("content", [b"", b"\x00\x01 no such format" * 20])
def test_a_damaged_file_is_named(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(bochner.InputError, match=name):
        bochner.read_runs(name)


@pytest.mark.parametrize("outputs", ["u*", "U1, u2,u3", "3-5", "3-"])
def test_choosing_columns(outputs):
    table("runs.csv", "a,b,u1,u2,u3", PARAMS, VALUES)
    check(bochner.read_runs("runs.csv", outputs=outputs), ("a", "b"))


def test_named_inputs_leave_the_outputs():
    table("runs.csv", "u1,u2,u3,B,A", VALUES, PARAMS[:, ::-1])
    check(bochner.read_runs("runs.csv", inputs=bochner.Inputs({"a": (0, 1), "b": (0, 1)})), ("A", "B"))
    with pytest.raises(bochner.InputError, match="which columns"):
        bochner.read_runs("runs.csv")
    with pytest.raises(bochner.InputError, match=r"'v.*' matches no column"):
        bochner.read_runs("runs.csv", outputs="v*")


@pytest.mark.parametrize("name", ["run", "Run ID", "", "case_no"])
def test_a_run_number_is_not_an_input(name):
    table("runs.csv", f"{name},a,b,u1,u2,u3", 7 * np.arange(12)[::-1], PARAMS, VALUES)
    check(bochner.read_runs("runs.csv", outputs="u*"), ("a", "b"))


def test_a_column_that_only_looks_like_one_is_left_out_aloud():
    table("runs.csv", "blades,a,b,u1,u2,u3", np.arange(12), PARAMS, VALUES)
    with pytest.warns(bochner.Warning, match="'blades' looks like a run number"):
        check(bochner.read_runs("runs.csv", outputs="u*"), ("a", "b"))
    assert bochner.read_runs("runs.csv", outputs="u*", params="blades,a,b").params.columns == ("blades", "a", "b")


def test_two_files_are_matched_by_run_number():
    order = np.random.default_rng(1).permutation(12)
    table("x.csv", "run,a,b", np.arange(12) + 5, PARAMS)
    table("y.csv", "id,u1,u2,u3", order + 5, VALUES[order])
    check(bochner.read_runs("x.csv", "y.csv"), ("a", "b"))


@pytest.mark.parametrize("header", ["%eval_id interface", "% eval_id interface", "%"])
def test_dakota_tables(header, tmp_path):
    start = "{} NO_ID " if "eval_id" in header else ""
    rows = [
        start.format(k + 1) + "  ".join(map(repr, row)) + " "
        for k, row in enumerate(np.hstack([PARAMS, VALUES]).tolist())
    ]
    (tmp_path / "dakota.dat").write_text("\n".join([f"{header} a b response_fn_1 response_fn_2 response_fn_3 ", *rows]))
    check(bochner.read_runs("dakota.dat"), ("a", "b"))


def test_salib_files(shared):
    folder = shared / "tables"
    inputs = bochner.read_inputs(folder / "salib_params_groups.txt")
    runs = bochner.read_runs(folder / "salib_model_input.txt", folder / "salib_model_output.txt", inputs=inputs)
    assert inputs.groups == (("Group_1", ("x1",)), ("Group_2", ("x2", "x3")))
    assert (np.asarray(runs.params) == np.loadtxt(folder / "salib_model_input.txt")).all()
    assert (np.asarray(runs.values) == np.loadtxt(folder / "salib_model_output.txt")).all()


@pytest.mark.parametrize("suffix", ["npy", "txt", "vtu"])
def test_a_folder_in_numeric_order(suffix, tmp_path):
    table("x.csv", "a,b", PARAMS)
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "notes.txt").write_text("not a run")
    mesh = bochner.Mesh([[0, 0], [1, 0], [0, 1]], [[0, 1, 2]])
    save = {
        "npy": np.save,
        "txt": np.savetxt,
        "vtu": lambda path, u: write_mesh(path, mesh, [("T", "point", u), ("p", "point", -u)]),
    }[suffix]
    for k, row in enumerate(VALUES):
        save(f"out/case2_run{k + 1}.{suffix}", row)
    field = "t" if suffix == "vtu" else None
    check(bochner.read_runs("x.csv", "out", field=field), ("a", "b"))
    check(runs := bochner.read_runs("x.csv", f"out/case2*.{suffix}", field=field), ("a", "b"))
    assert (runs.mesh is not None) == (suffix == "vtu")
    (tmp_path / "out" / f"case2_run7.{suffix}").unlink()
    with pytest.raises(bochner.InputError, match="Missing numbers: 7"):
        bochner.read_runs("x.csv", "out", field=field)


def inputs_from(text, tmp_path, name="inputs.toml"):
    (tmp_path / name).write_text(text)
    return bochner.read_inputs(name)


@pytest.mark.parametrize(
    ("entry", "law"),
    [
        ("[1, 3]", stats.uniform(1, 2)),
        ('{distribution = "Normal", mean = 10, std = 2}', stats.norm(10, 2)),
        ('{distribution = "normal", mean = 1, std = 2, low = 0, high = 5}', stats.truncnorm(-0.5, 2, 1, 2)),
        ('{distribution = "log-normal", log_mean = 1, log_std = 0.5}', stats.lognorm(0.5, scale=np.e)),
        ('{distribution = "loguniform", low = 1, high = 100}', stats.loguniform(1, 100)),
        ('{distribution = "triangular", low = 1, mode = 2, high = 5}', stats.triang(0.25, 1, 4)),
        ('{distribution = "weibull_min", c = 2, scale = 3}', stats.weibull_min(2, scale=3)),
    ],
)
def test_distributions_in_toml(entry, law, tmp_path):
    inputs, levels = inputs_from(f"[inputs]\nk = {entry}", tmp_path), np.array([0.01, 0.3, 0.9])
    np.testing.assert_allclose(
        inputs.from_reference(inputs.from_unit(levels[:, None]))[:, 0], law.ppf(levels), rtol=1e-5
    )


def test_a_lognormal_by_its_own_mean_and_deviation(tmp_path):
    text = '[inputs]\nk = {distribution = "lognormal", mean = 500, std = 270}\nb = [0, 1]\n'
    inputs = inputs_from(text + '[[correlations]]\nbetween = ["k", "b"]\nvalue = 0.5', tmp_path)
    k = inputs.sample(200_000)[:, 0]
    assert (k.mean(), k.std()) == pytest.approx((500, 270), rel=0.01)
    assert inputs.correlation[0, 1] == 0.5


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[inputs]\nk = {distribution = "lognormal", log_mean = 500, log_std = 270}', "'k'.*logarithm"),
        ('[inputs]\nk = {distribution = "lognormal", mu = 5, sigma = 2}', "mean, std; or log_mean, log_std"),
        ('[inputs]\nk = {distribution = "loguniform", low = -1, high = 10}', "'k'"),
        ('[inputs]\nk = {distribution = "gauss"}', "'k'.*not among"),
        ("[inputs]\nk = [10, 1]", "'k'.*lower bound"),
        ("k = [0, 1]", r"\[inputs\]"),
        ("[inputs]\nk = [0, 1", "inputs.toml"),
    ],
)
def test_bad_toml_is_refused(text, cause, tmp_path):
    with pytest.raises(bochner.InputError, match=cause):
        inputs_from(text, tmp_path)


@pytest.mark.parametrize("delimiter", [" ", ",", ", ", "\t", ";"])
def test_salib_parameter_files(delimiter, tmp_path):
    text = "# inputs\nname low high\n\nk 1.5 2.5 NA unif\nq 10 2 NA norm\n".replace(" ", delimiter)
    inputs = inputs_from(text, tmp_path, "params.txt")
    assert [law.description for law in inputs.marginals] == ["uniform, 1.5 to 2.5", "normal, mean 10, deviation 2"]
    with pytest.raises(bochner.InputError, match="logarithm"):
        inputs_from("k 500 270 NA lognorm", tmp_path, "params.txt")


def test_gram_files():
    gram = sparse.csr_array([[2.0, 1, 0], [1, 2, 0], [0, 0, 1]])
    io.mmwrite("gram.mtx", gram, symmetry="symmetric")
    sparse.save_npz("sparse.npz", gram)
    np.savez("dense.npz", gram=gram.toarray())
    io.savemat("gram.mat", {"M": gram})
    for name in ("gram.mtx", "sparse.npz", "dense.npz", "gram.mat"):
        assert (sparse.csr_array(read_gram(name)) != gram).nnz == 0


@pytest.mark.parametrize(("nodes", "volume"), [((4, 3, 1), 6), ((4, 3, 3), 12)], ids=["quadrilaterals", "hexahedra"])
def test_other_cells_vectors_and_cell_data(nodes, volume):
    grid = pyvista.ImageData(dimensions=nodes).cast_to_unstructured_grid()
    grid.save("mesh.vtu")
    mesh = bochner.read_mesh("mesh.vtu")
    assert mesh.gram("l2", (grid.n_cells,)).diagonal() == pytest.approx(np.ones(grid.n_cells))
    velocity = np.tile([1.0, 2, 2], (grid.n_points, 1))
    assert velocity.ravel() @ mesh.gram("h1", velocity.shape) @ velocity.ravel() == pytest.approx(9 * volume)
    x = grid.points[:, 0]
    assert x @ (mesh.gram("h1") - mesh.gram("l2")) @ x == pytest.approx(volume)
    write_mesh("out.vtu", mesh, [("v", "point", velocity), ("c", "cell", np.arange(grid.n_cells, dtype=float))])
    written = pyvista.read("out.vtu")
    assert (written.point_data["v"] == velocity).all()
    assert (grid.find_containing_cell(written.cell_centers().points) == written.cell_data["c"]).all()


def test_a_damaged_mesh_file_is_named(tmp_path):
    (tmp_path / "mesh.vtu").write_text("<VTKFile type=")
    with pytest.raises(bochner.InputError, match=r"mesh\.vtu is damaged"):
        bochner.read_mesh("mesh.vtu")
