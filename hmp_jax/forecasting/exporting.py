"""Model files that run without this package."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hmp_jax._internal.errors import UserError, require
from hmp_jax._internal.storage import PathLike, write_output
from hmp_jax.forecasting.forecaster import Forecaster
from hmp_jax.forecasting.reference_forecast import make_synthetic_past, require_plain_jit_agrees

_VERIFIED_BATCH_SIZE = 16
# Extensions of other runtimes' models, and of data files, which no jax.export file may carry.
_FOREIGN_EXTENSION = re.compile(
    r"\.(tflite|lite|litert|litertlm|task|tf|tfjs|pb|pbtxt|saved_?model|h5|hdf5|keras|pt|pt2|pte"
    r"|pth|ptl|torchscript|ts|ckpt|safetensors|gguf|ggml|mlmodel|mlmodelc|mlpackage|coreml|engine"
    r"|plan|trt|ort|dlc|rknn|mnn|ncnn|nnef|caffemodel|pdmodel|sentis|mlir|hlo|stablehlo|vmfb|wasm"
    r"|so|dll|msgpack|pkl|pickle|joblib|npy|npz|mat|json|xml|ya?ml|txt|html|js|py|zip|tar|gz"
    r"|bvh|trc|c3d|csv|tsv|fbx|glb|gltf)"
)


def get_export_format(output: PathLike) -> str:
    """Returns "ONNX" or "jax.export". Rejects an extension that denotes another format."""
    extension = PurePath(output).suffix.lower()
    require(
        not _FOREIGN_EXTENSION.fullmatch(extension),
        f"output={output} has the extension {extension}, a format that `export` does not write. "
        "Use .jax for jax.export, or .onnx.",
    )
    return "ONNX" if extension == ".onnx" else "jax.export"


def export(forecaster: Forecaster, output: PathLike) -> None:
    """Writes a model file that runs without this package.

    It maps float32 (batch, past, modelled joints, 3) to (batch, future, modelled joints, 3).

    Args:
        forecaster: the model.
        output: a name that ends in `.onnx` gives ONNX. `.jax`, or an extension that denotes no
            other format, gives a `jax.export` function.

    Raises:
        UserError: if `output` has another format's extension, such as `.tflite`, if the export
            would not forecast as the model does, or if ONNX is not installed.
    """
    if get_export_format(output) == "ONNX":
        return write_output(output, _convert_to_onnx(forecaster))
    require_plain_jit_agrees(forecaster.inference_spec, forecaster.variables, _VERIFIED_BATCH_SIZE)
    if forecaster.least_past < forecaster.past:
        constraints = [f"frames >= {forecaster.least_past}", f"frames <= {forecaster.past}"]
        sizes = jax.export.symbolic_shape("batch, frames", constraints=constraints)
    else:
        sizes = jax.export.symbolic_shape(f"batch, {forecaster.past}")
    past = jax.ShapeDtypeStruct((*sizes, len(forecaster.joint_names), 3), jnp.float32)
    # Mapped over windows, so that no model has to support a symbolic batch size.
    exporter = jax.export.export(jax.jit(jax.vmap(forecaster)), platforms=("cpu", "cuda", "tpu"))
    with _omit_source_paths():
        return write_output(output, bytes(exporter(past).serialize()))


@contextlib.contextmanager
def _omit_source_paths() -> Iterator[None]:
    """Stops JAX from recording each operation's source file, which would reveal local paths."""
    previous_limit = jax.config.values["jax_traceback_in_locations_limit"]
    jax.config.update("jax_traceback_in_locations_limit", 0)
    try:
        yield
    finally:
        jax.config.update("jax_traceback_in_locations_limit", previous_limit)


def _convert_to_onnx(forecaster: Forecaster) -> bytes:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
        from jax2onnx import to_onnx
    except ImportError as error:
        raise UserError("ONNX export needs pip install '.[onnx]' in the checkout.") from error
    # The converter can write an incorrect graph without an error, so the graph is tested once.
    unit_mm = forecaster.description.unit_mm
    past = make_synthetic_past(forecaster.inference_spec, 3) / np.float32(unit_mm)
    expected = forecaster(past)
    try:
        graph = to_onnx(lambda past: forecaster(past), [("batch", *past.shape[1:])])
        if forecaster.least_past < forecaster.past:
            _pad_short_pasts(graph.graph, forecaster.past)
        model = graph.SerializeToString()
        onnxruntime.set_default_logger_severity(4)
        session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
        (actual,) = session.run(None, {session.get_inputs()[0].name: past})
        np.testing.assert_allclose(actual, expected, atol=0.1 / unit_mm)
    except Exception as error:
        raise UserError(
            f"jax2onnx did not convert {forecaster.config.name} correctly under jax "
            f"{jax.__version__}. Use the extension .jax for a jax.export file."
        ) from error
    return model


def _pad_short_pasts(graph: Any, frame_count: int) -> None:
    """Repeats the first pose in front of the graph, since the converter needs a fixed length."""
    from onnx import parser

    graph_input = graph.input[0]
    nodes = list(graph.node)
    for node in nodes:
        node.input[:] = ["padded" if name == graph_input.name else name for name in node.input]
    padding = f"""padding () => () {{
        input_frames = Shape<start = 1, end = 2>({graph_input.name})
        max_frames = Constant<value_ints = [{frame_count}]>()
        pad_mask = Constant<value_ints = [0, 1, 0, 0, 0, 0, 0, 0]>()
        missing_frames = Sub(max_frames, input_frames)
        pads = Mul(missing_frames, pad_mask)
        padded = Pad<mode = "edge">({graph_input.name}, pads)
    }}"""
    del graph.node[:]
    graph.node.extend([*parser.parse_graph(padding).node, *nodes])
    graph_input.type.tensor_type.shape.dim[1].dim_param = "frames"
