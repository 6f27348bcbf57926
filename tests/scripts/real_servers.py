"""Serves a model with real MLflow, BentoML, FastAPI and KServe servers, and compares the rows.

PYTHONPATH=benchmarks python tests/scripts/real_servers.py FOLDER [--python313 PYTHON]

FOLDER gets an environment for each server, and keeps it. KServe needs Python 3.13, and is skipped
without it. Each server runs the same ONNX file one image at a time, and logs how many it saw.
"""

import argparse
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import torch
import yaml

from subjects import Subjects, parser

MODEL = """
import io, os
import numpy as np, onnxruntime

HERE = os.environ["SERVED"]
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
SESSION = onnxruntime.InferenceSession(f"{HERE}/model.onnx", options)

def answer(images, log=True):
    images = np.asarray(images, np.float32)
    if log:
        with open(f"{HERE}/seen", "a") as file:
            print(len(images), file=file)
    return np.concatenate([SESSION.run(None, {"x": image[None]})[0] for image in images])

def pixels(picture):
    return np.moveaxis(np.asarray(picture), -1, 0)[None].astype(np.float32) / 255

def local():
    return lambda images: answer(images.numpy(), log=False)
"""
APPS = {
    "fastapi": """
import io, fastapi, PIL.Image, served
app = fastapi.FastAPI()

@app.post("/predict")
def predict(file: fastapi.UploadFile):
    scores = served.answer(served.pixels(PIL.Image.open(file.file)))
    return {"result": {"scores": scores[0].tolist()}}
""",
    "bentoml": """
import bentoml, numpy, PIL.Image, served

@bentoml.service
class Net:
    @bentoml.api
    def predict(self, x: numpy.ndarray) -> numpy.ndarray:
        return served.answer(x)

    @bentoml.api
    def upload(self, photo: PIL.Image.Image) -> list[float]:
        return served.answer(served.pixels(photo))[0].tolist()
""",
    "mlflow": """
import mlflow, served

class Net(mlflow.pyfunc.PythonModel):
    def predict(self, context, model_input, params=None):
        return served.answer(model_input)

mlflow.models.set_model(Net())
""",
    "kserve": """
import kserve, served, uvicorn

# KServe would listen on every interface.
original = uvicorn.Config.__init__
uvicorn.Config.__init__ = lambda *given, **keys: original(*given, **keys | {"host": "127.0.0.1"})

class Net(kserve.Model):
    async def get_input_types(self):
        return [{"name": "x", "datatype": "FP32", "shape": [-1, 3, 32, 32]}]

    def predict(self, payload, headers=None):
        if isinstance(payload, dict):
            return {"predictions": served.answer(payload["instances"]).tolist()}
        scores = served.answer(payload.inputs[0].as_numpy())
        output = kserve.InferOutput("y", list(scores.shape), "FP32")
        output.set_data_from_numpy(scores, binary_data=payload.use_binary_outputs)
        binary = {"use_binary_outputs": payload.use_binary_outputs}
        return kserve.InferResponse("1", "m", [output], **binary)

(net := Net("m")).ready = True
kserve.ModelServer(enable_grpc=False).start([net])
""",
}
LIBRARIES = {
    "fastapi": "fastapi uvicorn python-multipart pillow",
    "bentoml": "bentoml pillow",
    "mlflow": "mlflow",
    "kserve": "kserve>=0.21",
}
COMMANDS = {
    "fastapi": "python -m uvicorn app_fastapi:app --host 127.0.0.1 --port {port}",
    "bentoml": "bentoml serve app_bentoml:Net --host 127.0.0.1 --port {port}",
    "mlflow": "mlflow models serve -m saved --env-manager local -h 127.0.0.1 -p {port}",
    "kserve": "python app_kserve.py --http_port {port}",
}
SAVE = """import mlflow
mlflow.pyfunc.save_model("saved", python_model="app_mlflow.py", pip_requirements=[])"""
CUSTOM = {"protocol": "custom"}
MODELS = {
    "fastapi": {"/predict": CUSTOM | {"send": "multipart", "answer": "result.scores"}},
    "bentoml": {
        "/predict": CUSTOM | {"send": {"as": "array", "field": "x"}},
        "/upload": CUSTOM | {"send": {"as": "multipart", "field": "photo"}},
    },
    "mlflow": {"/invocations": {"protocol": "mlflow"}},
    "kserve": {
        "/v1/models/m:predict": {"protocol": "tensorflow"},
        "/v2/models/m/infer": {"protocol": "v2"},
        "/v2/models/m/infer?binary": {"protocol": "v2", "binary": True},
    },
}
QUIET = dict.fromkeys(["BENTOML_DO_NOT_TRACK", "MLFLOW_DISABLE_TELEMETRY", "DO_NOT_TRACK"], "true")


@contextmanager
def serving(name, home, work):
    environment = os.environ | {"PATH": f"{home / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    options = {"cwd": work, "env": environment, "stdout": (work / f"{name}.log").open("w")}
    options["stderr"] = subprocess.STDOUT
    (work / f"app_{name}.py").write_text(APPS[name])
    if name == "mlflow":
        subprocess.run(["python", "-c", SAVE], check=True, **options)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = COMMANDS[name].format(port=port).split()
    process = subprocess.Popen(command, start_new_session=True, **options)
    try:
        while True:
            assert process.poll() is None, f"see {work / name}.log"
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", port)):
                    break
            time.sleep(0.5)
        yield f"http://127.0.0.1:{port}"
    finally:
        os.killpg(process.pid, signal.SIGTERM)
        process.wait()


def rows(folder, datasets, model, eight_bit=False):
    threat = {"norm": "l2", "epsilon": 1.0, "quantize": eight_bit}
    experiment = {"dataset": "cifar10", "targets": "m", "attacks": ["square", "hopskipjump"]}
    experiment |= {"threats": threat, "images": 12, "label_images": 4, "budget": 300}
    config = {"datasets": datasets, "models": {"m": model}, "experiments": {"e": experiment}}
    folder.mkdir()
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    command = [Path(sys.executable).with_name("querybench"), "run", "--configfile", "config.yaml"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert not done.returncode, done.stdout + done.stderr
    return pd.read_csv(folder / "results" / "images.csv").drop(columns="threat")


def main():
    options = parser(__doc__)
    options.formatter_class = argparse.RawDescriptionHelpFormatter
    options.add_argument("folder", type=Path)
    options.add_argument("--python313")
    options.add_argument("--servers", nargs="+", default=[*APPS], choices=APPS)
    arguments = options.parse_args()
    (work := arguments.folder.resolve() / time.strftime("run-%Y%m%d-%H%M%S")).mkdir(parents=True)
    subjects = Subjects(arguments.configfile)
    example = (torch.zeros(1, 3, 32, 32),)
    torch.onnx.export(
        subjects.model("resnet20"), example, work / "model.onnx", input_names=["x"], verbose=False
    )
    (work / "served.py").write_text(MODEL)
    os.environ.update(QUIET | {"SERVED": str(work), "PYTHONPATH": str(work)})
    datasets, local = subjects.config.get("datasets", {}), {"module": f"{work}/served.py:local"}
    expected = {bits: rows(work / f"local-{bits}", datasets, local, bits) for bits in (False, True)}
    for name in arguments.servers:
        if not (home := work.parent / name).exists():
            if not (python := arguments.python313 if name == "kserve" else sys.executable):
                print("kserve: skipped")
                continue
            subprocess.run([python, "-m", "venv", home], check=True)
            libraries = [*LIBRARIES[name].split(), "onnxruntime"]
            subprocess.run([home / "bin" / "pip", "install", "--quiet", *libraries], check=True)
        with serving(name, home, work) as address:
            for number, (path, keys) in enumerate(MODELS[name].items()):
                (work / "seen").write_text("")
                found = rows(
                    folder := work / f"{name}-{number}", datasets, keys | {"url": address + path}
                )
                pd.testing.assert_frame_equal(
                    found, expected["multipart" in str(keys)], check_exact=True
                )
                ours = pd.read_csv(folder / "results" / "tables" / "services.csv", dtype=str).iloc[
                    0
                ]
                seen = sum(map(int, (work / "seen").read_text().split()))
                print(f"{name} {path}: {len(found)} equal rows; it saw {seen:,} images; we count")
                print("   ", ours.iloc[2:6].to_dict(), flush=True)
                assert ours["Images sent"].replace(",", "") == str(seen)


if __name__ == "__main__":
    main()
