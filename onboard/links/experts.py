"""A link model on disk, and the one onnxruntime call that scores all links with all experts."""

import functools
import hashlib
import os
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from onboard.decoding import UNDECODABLE
from onboard.errors import Rejected, UserError

SHIPPED = Path(__file__).parent.parent / "models"
FORMAT = 1
MAX_FILE_BYTES = 4_000_000
_REMEDY = "make it again with `hedgehop train qls`"

Floats = NDArray[np.float32]


class Manifest(msgspec.Struct, frozen=True):
    format: int
    features: tuple[str, ...]  # the columns of the input, each from 0 to 1
    layers: tuple[int, ...]  # of the QLS network, which reads the first `layers[0]` columns
    experts: tuple[str, ...]  # the columns of the output
    sha256: str
    command: str
    figures: dict[str, float]

    @property
    def contract(self) -> bytes:
        """Weights fit any model with the same contract."""
        return hashlib.sha256(msgspec.json.encode([self.features, self.layers, self.experts])).digest()[:8]


def read_model(folder: Path | None, name: str, features: tuple[str, ...]) -> tuple[Manifest, bytes]:
    path = (folder or SHIPPED) / f"{name}.json"
    try:
        with path.open("rb") as file:
            manifest = msgspec.json.decode(file.read(MAX_FILE_BYTES).decode("utf-8-sig"), type=Manifest)
        with path.with_suffix(".onnx").open("rb") as file:
            graph = file.read(MAX_FILE_BYTES)
    except OSError as error:
        raise UserError(f"cannot read the model file {error.filename}: {error.strerror}; {_REMEDY}") from None
    except UNDECODABLE as error:
        raise UserError(f"{path} is not a model manifest ({error}); {_REMEDY}") from None
    if manifest.format != FORMAT or manifest.features != features:
        raise UserError(f"{path} is for another version of Hedgehop; {_REMEDY}")
    if hashlib.sha256(graph).hexdigest() != manifest.sha256:
        raise UserError(f"{path.with_suffix('.onnx')} does not match its manifest; copy both again, or {_REMEDY}")
    return manifest, graph


@functools.lru_cache(maxsize=8)
def open_session(graph: bytes) -> Any:
    """Sessions hold no state, so simulated drones share one."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1  # idle threads spin
    options.enable_cpu_mem_arena = False
    options.log_severity_level = 3
    try:
        return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its errors share no narrower base
        cause = " ".join(str(error).split())
        raise UserError(f"onnxruntime cannot load a model ({cause}); {_REMEDY}") from None


class Experts:
    """Weights are inputs with defaults, so a swap is an assignment."""

    def __init__(self, manifest: Manifest, graph: bytes) -> None:
        self.manifest = manifest
        self.weights: dict[str, Floats] = {}
        self._session = open_session(graph)
        self._sizes = {item.name: item.shape[0] for item in self._session.get_overridable_initializers()}

    def swap(self, weights: dict[str, Floats]) -> None:
        if any(self._sizes.get(name) != len(values) for name, values in weights.items()):
            raise Rejected("mismatched_model")
        self.weights = self.weights | weights

    def run(self, rows: Floats) -> tuple[Floats, Floats]:
        """The mix for each row, and each expert's forecast."""
        mixed, forecasts = self._session.run(("mixed", "forecasts"), {"rows": rows, **self.weights})
        return mixed, forecasts
