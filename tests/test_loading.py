import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import FORMATS, bump, fit_function
from hypothesis import given
from hypothesis import strategies as st

import bochner
from bochner.loading import RECORDS


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.npz"
    fit_function(bump, [(-1, 1)] * 2, 12, method="polynomial")[0].save(path)
    return path


@pytest.mark.parametrize(
    "method", ["auto", "polynomial", "kernel", "rational", "network", bochner.Lasso(), bochner.Network(epochs=5)]
)
def test_a_model_loads_whole_and_without_jax_or_fitting_code(method, tmp_path):
    s, _ = fit_function(bump, {"a": (-1, 1), "b": (0, 1)}, 40, method=method)
    s.save(tmp_path / "model")
    loaded, points = bochner.load(tmp_path / "model"), s.inputs.sample(9)
    assert (loaded.predict(points) == s.predict(points)).all()
    assert (loaded.band(points)[0] == s.band(points)[0]).all()
    assert repr(loaded.report) == repr(s.report)
    assert (pickle.loads(pickle.dumps(s)).predict(points) == s.predict(points)).all()
    fitting = "[name for name in sys.modules if name.startswith(('jax', 'bochner.fitting', 'bochner.methods'))]"
    code = f"import sys, bochner; print(bochner.load('model').predict([0.1, 0.2])[0, 3], {fitting})"
    printed = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert printed.stdout.split() == [str(s.predict([0.1, 0.2])[0, 3]), "[]"]


def header(path):
    with np.load(path) as members:
        return json.loads(members["bochner"].tobytes())


def rewritten(path, target, text):
    with np.load(path) as members:
        np.savez(target, **dict(members) | {"bochner": np.frombuffer(text.encode(), np.uint8)})
    return target


@pytest.mark.parametrize("path", sorted(FORMATS.glob("*/*.npz")), ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_files_of_released_formats_still_open(path):
    def flat(values):
        return np.column_stack(list(values.values())) if isinstance(values, dict) else values

    s, expected = bochner.load(path), json.loads(path.with_suffix(".json").read_text())
    np.testing.assert_allclose(flat(s.predict(expected["points"])), flat(expected["values"]), rtol=1e-6)
    assert s.error == expected["error"]
    if "high" in expected:
        np.testing.assert_allclose(flat(s.band(expected["points"])[1]), flat(expected["high"]), rtol=1e-6)
        assert s.report.error == s.error


def test_those_files_hold_every_kind_of_record():
    assert bochner.load and len(RECORDS) > 25
    headers = "".join(json.dumps(header(path)) for path in FORMATS.glob("*/*.npz"))
    of_stores = {"layout", "result"}
    assert {tag for tag in RECORDS if f'"record": "{tag}"' not in headers} <= of_stores


@given(st.floats(0, 0.999), st.booleans())
def test_a_truncated_or_corrupted_file_is_refused_or_unharmed(saved, place, truncate):
    content = bytearray(saved.read_bytes())
    at = int(place * len(content))
    content[at] ^= 0x55
    damaged = saved.with_name("damaged.npz")
    damaged.write_bytes(content[:at] if truncate else content)
    try:
        predicted = bochner.load(damaged).predict([0.1, 0.2])
    except bochner.InputError as error:
        assert "damaged.npz" in str(error)
    else:  # the byte was a date or another field that no reader uses
        assert not truncate
        assert (predicted == bochner.load(saved).predict([0.1, 0.2])).all()


def test_foreign_and_newer_files_are_refused(saved, tmp_path):
    np.savez(tmp_path / "runs.npz", params=np.ones(3))
    text = json.dumps(header(saved))
    cases = {
        tmp_path / "runs.npz": "not a bochner model",
        tmp_path / "missing.npz": "does not exist",
        tmp_path: "is a folder",
        rewritten(saved, tmp_path / "newer.npz", text.replace('"version": 2', '"version": 99')): "newer bochner",
        rewritten(saved, tmp_path / "odd.npz", text.replace('"affine"', '"os.system"')): "damaged",
    }
    for path, cause in cases.items():
        with pytest.raises(bochner.InputError, match=cause):
            bochner.load(path)


def test_nothing_is_unpickled(tmp_path):
    class Marker:
        def __reduce__(self):
            return Path.touch, (tmp_path / "unpickled",)

    np.savez(tmp_path / "array.npz", bochner=np.array([Marker()]))
    (tmp_path / "plain.npz").write_bytes(pickle.dumps(Marker()))
    for name in ("array.npz", "plain.npz"):
        with pytest.raises(bochner.InputError):
            bochner.load(tmp_path / name)
    assert not (tmp_path / "unpickled").exists()


def test_a_failed_save_leaves_the_old_file(saved, tmp_path, monkeypatch):
    def fill_the_disk(file, **_):
        file.write(b"half")
        raise OSError("No space left on device")

    s, target = bochner.load(saved), tmp_path / "model.npz"
    target.write_bytes(b"old")
    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        s.save(target)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
