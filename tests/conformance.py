"""Write ONNX's node conformance cases, and ours for the gaps: conformance.py FOLDER.

A case is NAME.onnx, which has one input, and NAME.safetensors with `input` and each expected output.
Ours take their expected outputs from ONNX's reference implementation.
"""

import itertools
import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator
from safetensors.numpy import save_file

TYPES = {"float32", "float16", "bfloat16", "int64", "int32", "int8", "uint8", "bool"}
RANDOM = np.random.default_rng(0)


def needs_plugin(node):
    """NVIDIA's parser maps these to plugins, and aborts the process because TensorRT-RTX has none."""
    reduces = any(each.name == "reduction" and each.s != b"none" for each in node.attribute)
    within = [inner for each in node.attribute for inner in each.g.node]
    return (
        node.op_type in ("RoiAlign", "DeformConv")
        or (node.op_type.startswith("Scatter") and reduces)
        or any(map(needs_plugin, within))
    )


def write(folder, name, model, inputs, outputs):
    if any(map(needs_plugin, model.graph.node)):
        return
    arrays = [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in [*inputs, *outputs]]
    if not all(isinstance(x, np.ndarray | np.generic) and x.dtype.name in TYPES for x in arrays):
        return
    graph, arrays = model.graph, [np.array(x, order="C") for x in arrays]
    graph.initializer.extend(
        numpy_helper.from_array(x, port.name) for port, x in zip(graph.input[1:], arrays[1:])
    )
    del graph.input[1:]
    tensors = {f"output.{port.name}": x for port, x in zip(graph.output, arrays[len(inputs) :])}
    if inputs:
        graph.input[0].CopyFrom(port_for(graph.input[0].name, arrays[0]))
        tensors["input"] = arrays[0]
    (folder / f"{name}.onnx").write_bytes(model.SerializeToString())
    save_file(tensors, folder / f"{name}.safetensors")


def port_for(name, x):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def gaps():
    """Each is an operator, its inputs, its attributes, and perhaps an ending for its name."""
    image, volume = normal(2, 4, 7, 6), normal(1, 4, 5, 4, 6)
    pairs = [
        ("asymmetric", "floor"),
        ("half_pixel", "round_prefer_ceil"),
        ("align_corners", "round_prefer_ceil"),
    ]
    for mode, (coordinates, rounding), size in itertools.product(
        ["nearest", "linear", "cubic"], pairs, [[16, 9], [4, 3]]
    ):
        attributes = {"mode": mode, "coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
        yield "Resize", [image, None, None, np.array([2, 4, *size])], attributes
    yield "Resize", [volume, None, None, np.array([1, 4, 7, 9, 4])], {"mode": "linear"}
    for x in (image, volume):
        n = x.ndim - 2
        for pads, ceil in itertools.product([[0] * 2 * n, [1] * 2 * n, [0] * n + [1] * n], [0, 1]):
            window = {"kernel_shape": [3] * n, "strides": [2] * n, "pads": pads, "ceil_mode": ceil}
            yield "MaxPool", [x], window
            yield "AveragePool", [x], window
            yield "AveragePool", [x], {**window, "count_include_pad": 1}
        for group, dilation, pads in itertools.product([1, 2, 4], [1, 2], [[1] * 2 * n, [0] * n + [1] * n]):
            window = {
                "group": group,
                "dilations": [dilation] * n,
                "strides": [3 - dilation] * n,
                "pads": pads,
            }
            yield "Conv", [x, normal(8, 4 // group, *[2] * n), normal(8)], window
            yield "ConvTranspose", [x, normal(4, 3, *[3] * n), normal(3 * group)], window
        modes = ["linear", "nearest", "cubic"][: 5 - n]
        for mode, outside, align in itertools.product(modes, ["zeros", "border", "reflection"], [0, 1]):
            attributes = {"mode": mode, "padding_mode": outside, "align_corners": align}
            grid = normal(len(x), *[3] * n, n)
            if (mode, outside) == ("cubic", "border"):
                yield "GridSample", [x, grid], attributes, "_cubic_beyond_border"
                grid = np.tanh(grid)
            yield "GridSample", [x, grid], attributes
    for axis in range(4):
        yield (
            "LayerNormalization",
            [image, normal(*image.shape[axis:]), normal(*image.shape[axis:])],
            {"axis": axis, "epsilon": 0.1},
        )
        order = np.argsort(normal(*image.shape), axis)[:2, :3, :4, :5]
        yield "ScatterElements", [image, order, normal(*order.shape)], {"axis": axis}
    for mode in ["constant", "reflect", "edge", "wrap"]:
        yield "Pad", [image, np.array([0, 0, 2, 0, 0, 1, 3, 5])], {"mode": mode}
    for direction, (op, gates) in itertools.product(
        ["forward", "reverse"], [("RNN", 1), ("GRU", 3), ("LSTM", 4)]
    ):
        weights = [normal(1, gates * 3, 4), normal(1, gates * 3, 3), normal(1, gates * 6)]
        yield op, [normal(5, 2, 4), *weights], {"hidden_size": 3, "direction": direction}
    numbers = np.array([-7.5, -2, -0.5, 0, 0.4, 1, 7.9], np.float32)
    for source, target in itertools.permutations(["float32", "float16", "int64", "int32", "bool"], 2):
        yield "Cast", [numbers.astype(source)], {"to": helper.np_dtype_to_tensor_dtype(np.dtype(target))}
    for dtype in ["int32", "int64"]:
        yield "Div", [np.array([-7, 7, -7, 6], dtype), np.array([2, -2, -2, 3], dtype)], {}
    yield "Trilu", [image, np.array(1)], {"upper": 1}


BRANCH = """
    total = ReduceSum<keepdims = 0>(x)
    holds = Greater(total, limit)
    y = If(holds) <
        then_branch = yes () => (float[3] a) { a = Neg(x) },
        else_branch = no () => (float[3] b) { b = Mul(x, x) }
    >"""
DOUBLING = """
    total = ReduceSum<keepdims = 0>(x)
    start = Less(total, limit)
    y = Loop("", start, x) <
        body = twice (int64 trip, bool going, float[3] old) => (bool more, float[3] new) {
            new = Add(old, old)
            sum = ReduceSum<keepdims = 0>(new)
            more = Less(sum, limit)
        }
    >"""


def control_flow():
    """The arguments of `write` for both branches, and for a loop of no, one and several trips."""
    header = '<ir_version: 10, opset_import: ["": 22]> g (float[3] x, float limit) => (float[3] y)'
    for (op, body), limit in itertools.product({"If": BRANCH, "Loop": DOUBLING}.items(), [1, 7, 100]):
        model = onnx.parser.parse_model(f"{header} {{{body}}}")
        inputs = {"x": np.array([1, 2, 3], np.float32), "limit": np.array(limit, np.float32)}
        yield f"gap_{op}_{limit}", model, [*inputs.values()], ReferenceEvaluator(model).run(None, inputs)


def quantization():
    """The arguments of `write` for values, halves and overflows that are rounded to each type and back."""
    x = np.concatenate([np.arange(-96, 96) / 4, normal(64) * 300]).astype(np.float32).reshape(2, 128)
    scales = {
        "whole": (np.array(0.5), {}),
        "channels": (np.array([0.5, 2]), {"axis": 0}),
        "blocks": (np.array([[0.5, 2], [4, 64]]), {"axis": 1, "block_size": 64}),
    }
    kinds = [*itertools.product(["INT8", "FLOAT8E4M3FN"], ["whole", "channels"]), ("INT4", "blocks")]
    for dtype, sharing in kinds:
        scale, attributes = scales[sharing]
        inputs = {"x": x, "scale": scale.astype(np.float32)}
        to = getattr(onnx.TensorProto, dtype)
        nodes = [
            helper.make_node("QuantizeLinear", ["x", "scale"], ["levels"], output_dtype=to, **attributes),
            helper.make_node("DequantizeLinear", ["levels", "scale"], ["y"], **attributes),
        ]
        graph = helper.make_graph(
            nodes, dtype, [port_for(*item) for item in inputs.items()], [port_for("y", x)]
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 22)])
        yield f"gap_{dtype}_{sharing}", model, [*inputs.values()], ReferenceEvaluator(model).run(None, inputs)


def model_of(op, inputs, attributes):
    named = {f"x{index}": x for index, x in enumerate(inputs) if x is not None}
    node = helper.make_node(
        op, [f"x{i}" if f"x{i}" in named else "" for i in range(len(inputs))], ["y"], **attributes
    )
    graph = helper.make_graph(
        [node], op, [port_for(*item) for item in named.items()], [helper.make_empty_tensor_value_info("y")]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 22)])
    (y,) = (
        ReferenceEvaluator(model).run(None, named)
        if attributes.get("group", 1) == 1
        else [by_groups(op, inputs, attributes)]
    )
    model.graph.output[0].CopyFrom(port_for("y", y))
    return model, [*named.values()], [y]


def by_groups(op, inputs, attributes):
    """The reference implementation fails on a grouped deconvolution, so each group is computed apart."""
    parts = zip(*(np.split(x, attributes["group"], axis) for x, axis in zip(inputs, [1, 0, 0])))
    return np.concatenate([model_of(op, part, {**attributes, "group": 1})[2][0] for part in parts], 1)


def main(folder):
    warnings.simplefilter("ignore")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for case in collect_testcases(None):
        write(folder, case.name, case.model, *case.data_sets[0])
    for index, (op, inputs, attributes, *ending) in enumerate(gaps()):
        write(folder, "".join([f"gap_{index}_{op}", *ending]), *model_of(op, inputs, attributes))
    for case in [*control_flow(), *quantization()]:
        write(folder, *case)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
