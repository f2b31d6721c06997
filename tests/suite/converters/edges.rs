//! Where PyTorch has special cases, or TensorRT has limits.

super::tables! {
    reductions_of_nothing: [
        ("1..8", "x = a[1:] > a[:-1]\nreturn x.all(), x.any(), x.sum(), x.count_nonzero(), x.cumsum(0)"),
        ("2x1..5", "x = a[:, 1:]\nreturn x.sum(1), x.prod(1), x.mean(1), x.logsumexp(1), x.var(1), x.nansum(1), x.nanmean(1), x.sum(0), x.amax(0), x.argmax(0)"),
        ("2x1..5", "x = a[:, 1:]\nreturn [torch.linalg_vector_norm(x, p, [1]) for p in [0., 1., 2., 3.]], x.softmax(1), x.log_softmax(1), x.cumsum(1), x.cumprod(1), x.cummax(1), x.logcumsumexp(1)"),
        ("2x1..5 2x1..5:i64", "x = a[:, 1:]\nreturn x @ x.t(), x.t() @ x, x.sort(1), b[:, 1:].sum(1), b[:, 1:].prod(1), b[:, 1:].all(1), b[:, 1:].int().any()"),
        ("2x3", "x = a[:, 3:]\nreturn x.sum(1), x.prod(1), x.mean(1), x.logsumexp(1), x.var(1), x.all(1), x.any(), x.count_nonzero(1), x.softmax(1), x.cumsum(1), x @ x.t(), x.sort(1), x.amax(0)"),
    ]
    wide_pooling: [
        ("1x1x400..410x400", "torch.avg_pool2d(a, [400]), torch.max_pool2d(a, [390, 300], [7, 90], [3, 20], [1], True), torch.avg_pool2d(a, [390, 300], [7, 90], [3, 20], True), torch.avg_pool2d(a, [390], [9], [30], True, False), torch.avg_pool2d(a, [390], [9], [30], True, True, 999)"),
        ("1x1x634x634", "torch.adaptive_avg_pool2d(a, [2, 2]), torch.adaptive_max_pool2d(a, [2, 1]), torch.max_pool2d_with_indices(a, [317])"),
        ("1x1x100001..210000", "torch.max_pool1d(a, [100001], [40000], [7], [1], True), torch.avg_pool1d(a, [100001], [50000], [50000], True, False), torch.avg_pool1d(a, [100000], [50000], [9]), torch.avg_pool1d(a, [2], [70000]), torch.max_pool1d(a, [77], [5000], [2], [3])"),
        ("1x1x50x50x50", "torch.avg_pool3d(a, [48], [2]), torch.max_pool3d(a, [48], [2], [1])"),
    ]
    shapes_as_tensors: [
        ("1..4x2..5 3x2 ()", "s = torch._shape_as_tensor(a)\nreturn s, a / s.max(), a.reshape([int(s[1]), int(s[0])]), torch._shape_as_tensor(b) * 2, torch._shape_as_tensor(c)"),
    ]
    resizing_to_special_sizes: [
        ("1x1x3..9x3..70", "[[torch.upsample_nearest2d(a, None, [f, g]) for f in [1.25, 2.25]] for g in [1.25, 2.25]]"),
        ("1x3..4x70x4", "[torch.upsample_nearest2d(x, None, [2.25, 2.]) for x in [a.permute(0, 3, 1, 2), a.permute(0, 3, 1, 2).contiguous()]]"),
        ("1x1..6x3x3x4", "[torch.upsample_nearest3d(x, None, [1.25, 2.25, 1.25]) for x in [a, a.permute(0, 4, 1, 2, 3)]]"),
    ]
}
