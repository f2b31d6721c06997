"""torchvision's operators and its detectors' helpers, with its own kernels' results."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torchvision import ops
from torchvision.models.detection.roi_heads import paste_masks_in_image

from case import Args, Case, Suite


def _boxes(count: int, side: float, largest: float, margin: float = 0) -> Tensor:
    corner = torch.rand(count, 2) * (side + 2 * margin) - margin
    return torch.cat([corner, corner + largest * torch.rand(count, 2) ** 2], 1)


class Suppression(nn.Module):
    def forward(self, boxes: Tensor, scores: Tensor, classes: Tensor) -> list[Tensor]:
        sure = scores > 0.5
        by_class = ops.batched_nms(boxes[sure], scores[sure], classes[sure], 0.1)
        return [ops.nms(boxes, scores, 0.05), by_class, by_class[:3], by_class[:5000]]


def _candidates(count: int, top_score: float) -> Args:
    scores = torch.randperm(count) / count * top_score
    return _boxes(count, 20, 40) + torch.tensor([0, 0, 9, 9]), scores, torch.randint(3, (count,))


class Ties(nn.Module):
    def forward(self, boxes: Tensor, scores: Tensor) -> Tensor:
        return ops.nms(boxes, scores, 0.25)


def _tied() -> Args:
    return _boxes(80, 8, 8).round(), torch.randint(4, (80,)).float()


class Regions(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        settings = [(ratio, aligned) for ratio in (-1, 1, 2) for aligned in (False, True)]
        self.all = nn.ModuleList(ops.RoIAlign((3, 2), 0.5, *each) for each in settings)

    def forward(self, x: Tensor, rois: Tensor) -> list[Tensor]:
        return [align(x, rois) for align in self.all]


def _regions(height: int = 12, count: int = 40) -> Args:
    images = torch.randint(2, (count, 1))
    return torch.randn(2, 3, height, 15), torch.cat([images, _boxes(count, 30, 70, 12)], 1)


class Pyramid(nn.Module):
    def __init__(self, ratio: int) -> None:
        super().__init__()
        self.pool = ops.MultiScaleRoIAlign(["a", "b", "c"], 3, ratio, canonical_scale=24, canonical_level=3)

    def forward(self, a: Tensor, b: Tensor, c: Tensor, boxes: Tensor) -> Tensor:
        return self.pool({"a": a, "b": b, "c": c}, [boxes[boxes[:, 0] > 30], boxes[:5]], [(64, 96), (60, 90)])


def _pyramid() -> Args:
    return *(torch.randn(2, 4, 16 >> n, 24 >> n) for n in range(3)), _boxes(30, 60, 90)


class Deformable(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.plain = ops.DeformConv2d(4, 2, 1, bias=False)
        self.fancy = ops.DeformConv2d(4, 6, (3, 2), stride=(2, 1), padding=(1, 2), dilation=(1, 2), groups=2)
        self.offsets = nn.Conv2d(4, 36, (3, 2), stride=(2, 1), padding=(1, 2), dilation=(1, 2))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        offsets = 4 * self.offsets(x)
        return self.plain(x, x[:, :2]), self.fancy(x, offsets[:, :24], offsets[:, 24:].sigmoid())


class Pasting(nn.Module):
    def forward(self, masks: Tensor, boxes: Tensor) -> Tensor:
        wide = boxes[:, 2] - boxes[:, 0] > 2
        return paste_masks_in_image(masks[wide], boxes[wide], (30, 40))


def _case(model: Callable[[], nn.Module], args: Callable[[], Args], *forms: str) -> Case:
    return Case(model(), args(), [args(), args()], forms=forms or ("script",))


def _suppression(count: int) -> Case:
    feeds = [_candidates(count, 1), _candidates(count, 0.4)]
    return Case(Suppression(), _candidates(count, 1), feeds, forms=("script",))


def _deformable() -> Case:
    feeds: list[Args] = [(torch.randn(3, 4, 9, 6),)]
    return Case(Deformable(), (torch.randn(2, 4, 7, 6),), feeds, shapes={"0": "1..4x4x5..9x6"})


def _dynamic_regions() -> Case:
    shapes = {"0": "2x3x4..20x15", "1": "1..50x5"}
    return Case(Regions(), _regions(), [_regions(5, 50), _regions(20, 9)], shapes=shapes)


def suite() -> Suite:
    return {
        "nms": partial(_suppression, 300),
        "nms_of_many": partial(_suppression, 7000),
        "nms_with_ties": partial(_case, Ties, _tied, "trace", "script", "export"),
        "roi_align": _dynamic_regions,
        "pyramid": partial(_case, partial(Pyramid, 2), _pyramid),
        "adaptive_pyramid": partial(_case, partial(Pyramid, 0), _pyramid),
        "deform_conv2d": _deformable,
        "paste_masks": partial(_case, Pasting, lambda: (torch.rand(9, 1, 6, 6), _boxes(9, 25, 30))),
    }
