"""ngspice and CalculiX, each from a study file with no glue code, against closed forms."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import bochner

RC_STUDY = """
[inputs]
R = [800, 1200]
V = [4, 6]
part = ["ceramic", "film", "tantalum"]
[simulator]
command = "ngspice -b -r rc.raw rc.cir"
template = "rc.cir"
output = "rc.raw"
field = { voltage = "v(out)", current = "i(v1)" }
[run]
n = 60
"""
RC_CIRCUIT = """charging a capacitor
.param ceramic=1u film=1.5u tantalum=2.2u
V1 in 0 {V}
R1 in out {R}
C1 out 0 '{part}' ic=0
.options reltol=1e-7 trtol=1
.tran 1m 5m 0 1m uic
.end
"""
BAR_STUDY = """
[inputs]
alpha = [0.9e-5, 1.3e-5]
rise = [50, 150]
[simulator]
command = "ccx bar"
template = "bar.inp"
output = "bar.%s"
field = %s
[run]
n = 12
"""
BAR = """*NODE, NSET=NALL
1, 0, 0, 0
2, 2, 0, 0
3, 2, 1, 0
4, 0, 1, 0
5, 0, 0, 1
6, 2, 0, 1
7, 2, 1, 1
8, 0, 1, 1
*ELEMENT, TYPE=C3D8, ELSET=EALL
1, 1, 2, 3, 4, 5, 6, 7, 8
*MATERIAL, NAME=STEEL
*ELASTIC
210000, 0.3
*EXPANSION
{alpha}
*SOLID SECTION, ELSET=EALL, MATERIAL=STEEL
*INITIAL CONDITIONS, TYPE=TEMPERATURE
NALL, 0
*BOUNDARY
1, 1, 3
2, 2, 3
4, 3
*STEP
*STATIC
*TEMPERATURE
NALL, {rise}
*NODE PRINT, NSET=NALL
U
*NODE FILE
U, NT
*END STEP
"""
CORNERS = np.array([line.split(",")[1:] for line in BAR.splitlines()[1:9]], dtype=float)


def needs(program):
    return pytest.mark.skipif(shutil.which(program) is None, reason=f"{program} is not installed")


@needs("ngspice")
@pytest.mark.parametrize("form", ["raw", "text raw", "wrdata"])
def test_ngspice_with_adaptive_steps_and_a_categorical_part(form, command):
    study, circuit = RC_STUDY, RC_CIRCUIT
    if form == "text raw":
        circuit = circuit.replace(".options", ".options filetype=ascii")
    elif form == "wrdata":
        study = study.replace("-r rc.raw ", "").replace("rc.raw", "rc.txt")
        circuit = circuit.replace(
            ".end", ".control\nset wr_vecnames\nrun\nwrdata rc.txt v(out) i(v1)\nquit\n.endc\n.end"
        )
    Path("study.toml").write_text(study)
    Path("rc.cir").write_text(circuit)
    assert "60 runs finished, 0 failed" in command("run", "study.toml")[1]
    assert "interpolated" in command("fit", "study.toml", "--effort", "quick")[1]
    s = bochner.load("model.npz")
    decay, predicted = np.exp(-s.mesh.coordinate / 1.5e-3), s.predict({"R": 1000, "V": 5, "part": "film"})
    np.testing.assert_allclose(predicted["voltage"][0], 5 * (1 - decay), atol=5e-3)
    np.testing.assert_allclose(predicted["current"][0], -5e-3 * decay, atol=5e-6)
    if form == "raw":
        assert command("report", "model.npz")[0] == 0
        page = Path("report.html").read_text(encoding="utf-8")
        assert "<h2>voltage [V]</h2>" in page and "<h2>current [A]</h2>" in page and "tantalum" in page


@needs("ccx")
@pytest.mark.parametrize(("suffix", "field"), [("dat", '"displacements"'), ("frd", '["DISP", "NDTEMP"]')])
def test_calculix_with_a_coefficient_near_1e_5(suffix, field, command):
    Path("study.toml").write_text(BAR_STUDY % (suffix, field))
    Path("bar.inp").write_text(BAR)
    assert "12 runs finished, 0 failed" in command("run", "study.toml")[1]
    assert command("fit", "runs", "--effort", "quick")[0] == 0
    s = bochner.load("model.npz")
    displacement = s["displacements" if suffix == "dat" else "DISP"].predict([1.1e-5, 100])[0]
    np.testing.assert_allclose(displacement, 1.1e-3 * CORNERS, atol=1e-7)
    assert suffix == "dat" or s.mesh.gram().sum() == pytest.approx(2)


@needs("ngspice")
def test_each_analysis_of_a_raw_file_can_be_read(command):
    Path("rc.cir").write_text(RC_CIRCUIT.replace("0 {V}", "0 {V} ac 1").replace(".end", ".op\n.ac dec 5 10 1k\n.end"))
    Path("study.toml").write_text(RC_STUDY)
    with pytest.raises(bochner.Warning, match=r"several analyses.*transient:v\(out\)"):
        command("run", "study.toml", "-n", 2)
    fields = '{ gain = "mag(v(out))", rest = "operating:v(out)", voltage = "transient:v(out)" }'
    Path("study.toml").write_text(RC_STUDY.replace('{ voltage = "v(out)", current = "i(v1)" }', fields))
    assert "3 runs finished" in command("run", "study.toml", "-n", 3)[1]
    runs = bochner.read_runs("runs")
    tau = runs.params[0, 0] * {"ceramic": 1e-6, "film": 1.5e-6, "tantalum": 2.2e-6}[runs.params[0, 2]]
    gain = 1 / np.hypot(1, 2 * np.pi * runs.outputs["gain"].mesh.coordinate * tau)
    assert runs.values["gain"][0] == pytest.approx(gain) and runs.values["rest"][0] == pytest.approx(runs.params[0, 1])


@needs("ccx")
@pytest.mark.parametrize(("suffix", "field"), [("dat", '"displacements"'), ("frd", '"DISP"')])
def test_modes_are_matched_by_number_and_never_interpolated(suffix, field, command):
    modal = BAR.replace("*EXPANSION", "*DENSITY").replace("*STATIC\n*TEMPERATURE\nNALL, {rise}", "*FREQUENCY\n3")
    Path("bar.inp").write_text(modal.replace("210000", "{rise}").replace("U, NT", "U"))
    Path("study.toml").write_text(BAR_STUDY % (suffix, field))
    assert "4 runs finished" in command("run", "study.toml", "-n", 4)[1]
    runs = bochner.read_runs("runs")
    assert runs.values.shape == (4, 3, 8, 3) and runs.outputs.quantities[0].axes[0].name == "mode"
    # Modes have unit mass, so their size goes as density^(−1/2).
    scaled = np.abs(runs.values) * np.sqrt(runs.params[:, 0, None, None, None])
    np.testing.assert_allclose(scaled, scaled[[0] * 4], atol=1e-3 * scaled.max())
