import http.client
import json
import subprocess
import sys
import threading

import numpy as np
import pytest
import umbridge

import bochner


@pytest.fixture(scope="module")
def served():
    params = np.random.default_rng(0).uniform(0, 2, (30, 2))
    values = np.column_stack([params[:, 0] * params[:, 1], params[:, 0] ** 2, 3 * params[:, 1]])
    with bochner.Server(bochner.fit(params, values, [(0, 2)] * 2, method="polynomial"), port=0) as server:
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_the_real_client_gets_values_and_derivatives(served):
    assert served.server_address[0] == "127.0.0.1" and umbridge.supported_models(served.url) == ["forward"]
    model, jacobian = umbridge.HTTPModel(served.url, "forward"), np.array([[1.5, 0.5], [1, 0], [0, 3]])
    assert (model.get_input_sizes(), model.get_output_sizes()) == ([2], [3]) and not model.supports_apply_hessian()
    np.testing.assert_allclose(model([[0.5, 1.5]]), [[0.75, 0.25, 4.5]])
    np.testing.assert_allclose(model.gradient(0, 0, [[0.5, 1.5]], [1, 2, 3]), np.array([1, 2, 3]) @ jacobian)
    np.testing.assert_allclose(model.apply_jacobian(0, 0, [[0.5, 1.5]], [1, 2]), jacobian @ [1, 2])


@pytest.mark.parametrize(
    ("body", "headers", "status", "kind"),
    [
        ('{"name": "other", "input": [[1, 1]]}', {}, 400, "ModelNotFound"),
        ('{"name": "forward", "input": [[1]]}', {}, 400, "InvalidInput"),
        ('{"name": "forward", "input": [[1, NaN]]}', {}, 400, "InvalidInput"),
        ("[" * 5000, {}, 400, "InvalidInput"),
        ("{}", {"Content-Length": "1000000000"}, 413, "InvalidInput"),
    ],
    ids=["name", "size", "nan", "json", "length"],
)
def test_bad_requests_get_the_protocols_errors(served, body, headers, status, kind):
    connection = http.client.HTTPConnection(*served.server_address, timeout=20)
    connection.request("POST", "/Evaluate", body, headers)
    response = connection.getresponse()
    assert (response.status, json.load(response)["error"]["type"]) == (status, kind)
    connection.close()


def test_campaigns_take_um_bridge_models(served, tmp_path):
    class Local(umbridge.Model):
        def get_input_sizes(self, config):
            return [1, 1]

        def __call__(self, parameters, config):
            (a,), (b,) = parameters
            return [[a * b, a**2], [3 * b]]

    for k, simulator in enumerate([served.url, umbridge.HTTPModel(served.url, "forward"), Local("local")]):
        runs = bochner.run(simulator, [(0, 2)] * 2, 4, tmp_path / str(k), workers=1)
        np.testing.assert_allclose(runs.values, served.model.predict(runs.params))
    with pytest.raises(bochner.InputError, match="takes 2 inputs"):
        bochner.run(served.url, [(0, 2)], 4, tmp_path / "few")


def test_the_command(served, tmp_path):
    served.model.save(tmp_path / "model.npz")
    words = [sys.executable, "-m", "bochner", "serve", tmp_path / "model.npz", "--port", "0"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[-1]
            assert umbridge.HTTPModel(url, "forward")([[1, 1]])[0] == pytest.approx([1, 1, 3])
        finally:
            process.terminate()
