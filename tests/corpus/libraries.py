"""Small, untrained models from libraries, as live modules. A library is imported when its model is made."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn, randint, randn

from case import Args, Case, Suite, enliven
from detection import pictures

TOLERANCE = 2e-3


class Calling(nn.Module):
    """`function(module, *inputs)`, which is how the library's own examples use the module."""

    def __init__(self, module: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.module = module
        self.function = function

    def forward(self, *inputs: Any) -> Any:
        return self.function(self.module, *inputs)


def _case(model: nn.Module, draw: Callable[..., Args], sizes: list[Any], *shapes: str) -> Case:
    """The first of `sizes` is the sample's."""
    samples, *feeds = (draw(*each) for each in sizes)
    ranges = {str(position): shape for position, shape in enumerate(shapes)}
    return Case(enliven(model, samples), samples, feeds, shapes=ranges, tolerance=TOLERANCE)


def _floats(model: nn.Module, shape: str, *sizes: tuple[int, ...]) -> Case:
    return _case(model, lambda *size: (randn(size),), list(sizes), shape)


def detector(name: str, **options: Any) -> Case:
    import torchvision

    model = torchvision.models.get_model(name, weights_backbone=None, num_classes=3, **options)
    enliven(model.backbone, (torch.cat(pictures(*[(160, 160)] * 4)[0]).view(4, 3, 160, 160),))
    for key, parameter in model.named_parameters():
        if key.endswith(("cls_logits.weight", "cls_score.weight")):
            parameter.data *= 5
    return Case(model.eval(), pictures((120, 160)), [pictures((120, 160))], tolerance=TOLERANCE)


def optical_flow() -> Case:
    from torchvision.models.optical_flow import raft_small

    model = Calling(raft_small(), lambda raft, a, b: raft(a, b, num_flow_updates=2)[-1])
    sizes = [(1, 3, 128, 136), (1, 3, 144, 128)]
    return _case(model, lambda *size: (randn(size), randn(size)), sizes, *["1x3x128..160x128..160"] * 2)


def swin() -> Case:
    from torchvision.models.swin_transformer import SwinTransformer

    model = SwinTransformer([4, 4], 16, [2, 2], [2, 2], [4, 4], num_classes=5)
    return _floats(model, "1x3x16..96x16..96", (1, 3, 48, 64), (1, 3, 16, 16), (1, 3, 37, 90), (1, 3, 96, 20))


def yolo(name: str, batch: int = 1) -> Case:
    from ultralytics import YOLO
    from ultralytics.utils.nms import non_max_suppression

    model = YOLO(f"{name}.yaml").model
    enliven(model, (torch.cat(pictures(*[(96, 96)] * 8)[0]).view(8, 3, 96, 96),))
    head = model.model[-1]
    for branch in [*head.cv3, *getattr(head, "one2one_cv3", [])]:
        branch[-1].bias.data.fill_(-4)
        branch[-1].weight.data *= 4
    model = Calling(model, lambda yolo, x: non_max_suppression(yolo(x)[0], nc=head.nc, end2end=yolo.end2end))
    samples, feed = ((torch.stack(pictures(*[(96, 96)] * batch)[0]),) for _ in range(2))
    return Case(model.eval(), samples, [feed, (samples[0] * 0,)], tolerance=TOLERANCE)


def demucs(kind: str) -> Case:
    from demucs.demucs import Demucs
    from demucs.hdemucs import HDemucs
    from demucs.htdemucs import HTDemucs

    sources = ["voice", "rest"]
    if kind == "waveform":
        model = Demucs(sources, channels=8, depth=3, dconv_lstm=2, dconv_attn=2)
        return _floats(model, "1x2x1000..3000", (1, 2, 2000), (1, 2, 1234))
    hybrid = (
        HDemucs(sources, channels=8)
        if kind == "hybrid"
        else HTDemucs(sources, channels=8, t_layers=2, segment=0.5)
    )
    return _floats(hybrid, "1x2x16384", (1, 2, 16384), (1, 2, 16384))


def graph(name: str, **options: Any) -> Case:
    from torch_geometric.nn import models

    model = getattr(models, name)(8, 16, 2, 4, **options)
    sizes = [(20, 60), (7, 100), (50, 30)]
    return _case(model, lambda n, e: (randn(n, 8), randint(n, (2, e))), sizes, "2..50x8", "2x2..100")


def graph_classifier() -> Case:
    from torch_geometric.nn import GraphConv, Sequential, global_max_pool

    layers = [
        (GraphConv(8, 8), "x, edges -> x"),
        nn.ReLU(),
        (global_max_pool, "x, batch -> x"),
        nn.Linear(8, 2),
    ]

    def draw(nodes: int, graphs: int) -> Args:
        return randn(nodes, 8), randint(nodes, (2, 40)), torch.arange(nodes) * graphs // nodes

    return _case(
        Sequential("x, edges, batch", layers), draw, [(20, 3), (9, 2), (30, 5)], "2..30x8", "2x40", "2..30"
    )


def vision_tower(kind: str, **sizes: Any) -> Case:
    import transformers

    module = getattr(transformers.models, kind)
    config = transformers.AutoConfig.for_model(kind).vision_config
    config.update({"depth": 2, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, **sizes})
    modeling = getattr(module, f"modeling_{kind}")
    tower = next(
        value
        for name, value in vars(modeling).items()
        if name.endswith(("VisionModel", "VisionTransformerPretrainedModel"))
    )
    model = Calling(
        tower._from_config(config), lambda tower, patches, grid: tower(patches, grid).pooler_output
    )
    width = 3 * config.temporal_patch_size * config.patch_size**2
    return _case(model, lambda: (randn(120, width), torch.tensor([[1, 10, 12]])), [(), ()])


def timesfm() -> Case:
    from transformers import TimesFmConfig, TimesFmModelForPrediction

    sizes = dict(
        hidden_size=32, intermediate_size=32, head_dim=16, num_attention_heads=2, num_hidden_layers=2
    )
    model = TimesFmModelForPrediction(TimesFmConfig(**sizes, context_length=128, horizon_length=16))
    model = Calling(model, lambda own, series: own(past_values=[series], freq=[0]).mean_predictions)
    return _floats(model, "20..200", (100,), (20,), (128,), (200,))


def transformers_model(
    kind: str, draw: Callable[..., Args], sizes: list[Any], shape: str, **options: Any
) -> Case:
    import transformers

    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **options))
    return _case(Calling(model, lambda own, x: own(x).last_hidden_state), draw, sizes, shape)


def _tokens(*size: int) -> tuple[Tensor]:
    return (randint(3, 50, size),)


def segmenter(name: str) -> Case:
    import segmentation_models_pytorch as smp

    model = getattr(smp, name)("resnet18", encoder_weights=None, classes=2)
    return _floats(model, "1..2x3x64..128x64..128", (2, 3, 64, 96), (1, 3, 128, 64))


def medical(name: str, shape: str, sizes: list[tuple[int, ...]], **options: Any) -> Case:
    from monai.networks import nets

    return _floats(getattr(nets, name)(**options), shape, *sizes)


def local_features(name: str) -> Case:
    import kornia

    model = {
        "canny": lambda: kornia.filters.Canny(),
        "pyramid": lambda: kornia.geometry.ScalePyramid(min_size=12),
        "equalize": lambda: Calling(
            nn.Identity(), lambda _, x: kornia.color.rgb_to_lab(kornia.enhance.normalize_min_max(x))
        ),
    }[name]()
    return _case(model, lambda: (torch.stack(pictures((32, 40))[0]),), [(), ()])


def decoder() -> Case:
    from x_transformers import Decoder, TransformerWrapper

    layers = Decoder(dim=32, depth=2, heads=2, rotary_pos_emb=True, alibi_pos_bias=True)
    model = TransformerWrapper(num_tokens=50, max_seq_len=64, attn_layers=layers)
    return _case(model, _tokens, [(2, 12), (1, 1), (3, 40)], "1..4x1..64")


def quantizer(name: str, **options: Any) -> Case:
    import vector_quantize_pytorch

    model = Calling(getattr(vector_quantize_pytorch, name)(**options).eval(), lambda own, x: own(x)[:2])
    return _floats(model, "1..3x1..40x8", (2, 10, 8), (1, 1, 8), (3, 33, 8))


def suite() -> Suite:
    small = {"min_size": 128, "max_size": 160}
    proposals = small | {"rpn_post_nms_top_n_test": 30, "box_detections_per_img": 8}
    dense = small | {"score_thresh": 0.01, "topk_candidates": 50, "detections_per_img": 8}
    text = {"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 2}
    attention = text | {"intermediate_size": 32, "num_attention_heads": 2}
    lengths = [(1, 12), (1, 2), (1, 37)], "1x2..48"
    volumes = "1x1x16..32x16..32x16", [(1, 1, 16, 32, 16), (1, 1, 32, 16, 16)]
    images = "1x1x33..80x33..80", [(1, 1, 64, 48), (1, 1, 37, 75)]
    channels = {"in_channels": 1, "out_channels": 2}
    return {
        "faster_rcnn": partial(detector, "fasterrcnn_mobilenet_v3_large_fpn", **proposals),
        "mask_rcnn": partial(detector, "maskrcnn_resnet50_fpn", **proposals),
        "keypoint_rcnn": partial(detector, "keypointrcnn_resnet50_fpn", **proposals, num_keypoints=3),
        "retinanet": partial(detector, "retinanet_resnet50_fpn", **dense),
        "fcos": partial(detector, "fcos_resnet50_fpn", **dense),
        "ssdlite": partial(
            detector, "ssdlite320_mobilenet_v3_large", topk_candidates=50, detections_per_img=8
        ),
        "raft": optical_flow,
        "swin_any_size": swin,
        "yolov8_nms": partial(yolo, "yolov8n", 2),
        "yolo11_seg_nms": partial(yolo, "yolo11n-seg"),
        "yolov10_nms": partial(yolo, "yolov10n"),
        "demucs": partial(demucs, "waveform"),
        "hdemucs": partial(demucs, "hybrid"),
        "htdemucs": partial(demucs, "transformer"),
        "gcn": partial(graph, "GCN"),
        "gat": partial(graph, "GAT", heads=2),
        "graphsage": partial(graph, "GraphSAGE"),
        "gin": partial(graph, "GIN"),
        "edge_cnn": partial(graph, "EdgeCNN"),
        "graph_classifier": graph_classifier,
        "qwen2_5_vl_tower": partial(
            vision_tower, "qwen2_5_vl", out_hidden_size=16, fullatt_block_indexes=[1]
        ),
        "qwen2_vl_tower": partial(vision_tower, "qwen2_vl", embed_dim=32),
        "timesfm": timesfm,
        "longformer": partial(
            transformers_model, "longformer", _tokens, *lengths, **attention, attention_window=8
        ),
        "falcon_mamba": partial(
            transformers_model, "falcon_mamba", _tokens, *lengths, **text, use_cache=False
        ),
        "unet": partial(segmenter, "Unet"),
        "deeplabv3_plus": partial(segmenter, "DeepLabV3Plus"),
        "basic_unet": partial(medical, "BasicUNet", *images, spatial_dims=2, **channels, features=[8] * 6),
        "segresnet": partial(medical, "SegResNet", *volumes, **channels),
        "canny": partial(local_features, "canny"),
        "scale_pyramid": partial(local_features, "pyramid"),
        "lab_colours": partial(local_features, "equalize"),
        "x_transformer": decoder,
        "residual_vq": partial(quantizer, "ResidualVQ", dim=8, codebook_size=16, num_quantizers=2),
        "fsq": partial(quantizer, "FSQ", dim=8, levels=[5, 3, 3]),
    }
