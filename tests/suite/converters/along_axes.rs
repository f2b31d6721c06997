//! Operators that combine or order the elements along an axis.

super::tables! {
    sinkhorn_iteration: [
        ("1..8x4x4", "x = a.softmax(-1)\nfor _ in range(20):\n  x = x / x.sum([-1], True)\n  x = x / x.sum([-2], True)\nreturn x"),
    ]
    sums: [
        ("1..4x3x5", "x = a.log()\nreturn x.nansum(), x.nansum([1], True), x.nanmean([0, 2]), a.aminmax(), a.aminmax(dim=-1, keepdim=True), a.sum_to_size([3, 1]), a.round().count_nonzero([0, 2]), a.count_nonzero()"),
        ("1..4x3", "x = a[:, :0]\nreturn x.sum([1]), x.prod(), x.mean([1]), x.any(1), x.all(), torch._is_all_true(a > -9), torch._is_any_true(a > 9), x.logsumexp([1]), x.cumsum(1), x.sort(), x.matmul(x.t()), a.topk(0)"),
        ("3x2..9 2..9:i64", "a.cov(), a.cov(correction=0, fweights=b + 1, aweights=a[0].abs()), a[0].cov(), a.corrcoef()"),
    ]
    cumulative: [
        ("1..9x4 9:i32 ()", "a.cumprod(0), b.cumprod(0), c.cumprod(0), c.cummax(0), (a * 60).logcumsumexp(0), a.relu().log().logcumsumexp(-1)"),
        ("1..9x4:i64 20 9:bool", "a.cummax(0), a.cummin(-1), (b + 1.7).log().cummax(0), c.cummin(0)"),
        ("3..9x4 5:bool", "a.diff(), a.diff(2, 0, a[:1], a), b.diff(), torch.trapezoid(a), torch.trapz(a, a.cos(), dim=0), torch.cumulative_trapezoid(a, a[0]), torch.cumulative_trapezoid(a, dx=3, dim=0)"),
        ("3..9x4 4", "torch.gradient(a), torch.gradient(a, spacing=.5, dim=[1, 0], edge_order=2), torch.gradient(a, spacing=[b.abs().add(.1).cumsum(0)], dim=[1], edge_order=2), torch.gradient(a[:2], spacing=3, dim=0)"),
    ]
    stable_sorting: [
        ("1..40x3 9:bool", "x = (a.round() + 1).log().neg()\nreturn x.sort(stable=True, dim=0), x.sort(stable=True, dim=0, descending=True), a.msort(), b.argsort(stable=True)"),
        ("2x1..9 2x6", "s, order = a.round().sort()\nreturn torch.searchsorted(s, b.round()), torch.searchsorted(a.round(), b.round(), side='right', sorter=order), torch.searchsorted(s[0], .5), torch.bucketize(b.log(), s[0], out_int32=True, right=True)"),
        ("1..4x5:i32 2x3:i32", "torch.isin(a, b), torch.isin(a, 3, invert=True), torch.isin(2., b)"),
        ("2x1..4001 7999:i32", "((a * 9).round() + 9).log().neg().sort(stable=True, dim=1, descending=True), b.sort(stable=True)"),
        ("2x4x3", "a.index_select(0, torch.tensor([1, 0])).sort(1, True)[0]"),
    ]
    quantiles: [
        ("1..9x4 ()", "x = (a + 1.5).log()\nreturn a.median(), x.median(0), x.nanmedian(), x.nanmedian(-1, True)[0], a.kthvalue(2), b.median(0)"),
        ("3x1..12:i64", "a.mode(), a.mode(0, True), a.median(1)"),
        ("1..9x4 3", "x, q = (a + 1.5).log(), b.sigmoid()\nreturn a.quantile(.3), x.quantile(q, 0, True), x.nanquantile(q, 1), [a.nanquantile(q, keepdim=True, interpolation=m) for m in ['lower', 'higher', 'nearest', 'midpoint']]"),
    ]
    counting: [
        ("2..9x7", "a.histc(5), a.histc(4, -1, 1), (a * 0).histc(3), a.round().nonzero_static(size=20, fill_value=-2)"),
        ("2..9x7 5", "a.histogram(4), a.histogram(3, range=[-1., 1.], weight=a.abs(), density=True), a.histogram(b.sort()[0])"),
    ]
    distances: [
        ("1..4x5 5", "a.dist(b, 3), a.renorm(2, 0, 2.5), torch.pairwise_distance(a, b, 1., .1, True), torch.linalg_matrix_norm(a), torch.linalg_matrix_norm(a, -1), torch.linalg_norm(a, float('inf'))"),
        ("2x1..4x5 3x5 30x5", "torch.cdist(a, b), torch.cdist(a, c), torch.cdist(a, b, float('inf')), torch._cdist_forward(b, b, 1., None)"),
        ("2..7x3 4:i64", "torch.pdist(a), torch._pdist_forward(a, 1.5), torch.embedding_renorm_(a.clone(), b.clamp_max(1), 1., 2.)"),
    ]
    products: [
        ("1..3x2x4:i32 4x3:i32 4:i32", "a.matmul(b), a.matmul(c), c.matmul(b), c.vdot(c), torch.linear(a, b.t(), b[0]), torch.einsum('bij,jk->bik', [a, b])"),
        ("1..3x2x4 1..3x4x3 3", "c.addbmm(a, b, beta=2), a[0, 0, :3].addr(c, c, alpha=.5), c.ger(c), torch.linalg_matmul(a, b), a.inner(a), torch.tensordot(a, b, [0, -1], [0, 1]), torch.tensordot(c, a, [], [])"),
        ("1..2x4x3 3", "a.kron(b), a[0].kron(a), a.cross(a.cos()), torch.linalg_cross(a, b[None, None]), torch.linalg_vecdot(a, b), torch.bilinear(a, a[..., :2], self.w([5, 3, 2]), self.w([5]))"),
        ("1..3x3x3 3", "a.matrix_power(0), torch.linalg_matrix_power(a / 2, 5), torch.linalg_multi_dot([b, a[0], a[0]]), torch.chain_matmul([a[0], a[0]]), torch.linalg_vander(a), torch.vander(b, 4)"),
        ("1..3x3x3", "torch.einsum('bii->bi', [a]), torch.einsum('ii', [a[0]]), torch.einsum('bii,bij', [a, a])"),
        ("3..9x4 ():i64 2x4x4", "ends = torch.stack([b, b, b * 0 + 2, b * 0 + len(a)]).int()\nreturn torch._grouped_mm(a, self.w([4, 4, 8]), ends), torch._grouped_mm(c, -c)"),
    ]
}
