//! Sizes that depend on the data: the operators that make them, and each kind of layer on padded tensors.

super::tables! {
    masks: [
        ("1..4x5", "torch.nonzero(a > 0), torch.argwhere(a[0] > 9), torch.nonzero_numpy(a > 1), torch.nonzero(a.sum() > 0)"),
        ("3x4x2 4x1", "torch.masked_select(a, b > 0), torch.where(a > 1), a[:, b[:, 0] > 0], a[a > 0], a[a[:, :, 0] > 5]"),
        ("2..9x3", "m = a[:, 0] > 0\nb = a.clone()\nb[m] = b[m].exp() + a[m]\nreturn b"),
    ]
    padding_stays_out: [
        ("2..12x3", "x = a[a[:, 0] > 0] - 5\nreturn x.sum(0), x.prod(0) / 1e6, x.mean(), x.cumsum(0), x.softmax(0), x.t() @ x, (x < 0).all(), a * len(x)"),
        ("12", "x = a[a > 0] + 1\nreturn x.min(), (-x).max(), x.argmin(), x.sort(), (-x).topk(2), x.var(), x.median(), x.logsumexp(0)"),
        ("12:i32", "x = a[a > 0]\nreturn (x * 0 + 100) // x, x.min(), (-x).sort()[0], torch.arange(len(x)) % x"),
        ("2..9x2 7x2", "x, y = a[a[:, 0] > 0], b[b[:, 0] < 1]\nreturn torch.cat([x, b, y, x]), torch.cat([b, x]), x[:, None] * y, (x[:, None] - y).flatten()"),
        ("9x4", "x = a[a[:, 0] > -1]\nreturn x[1:], x[:-1:2], x.flip(0), x[-2:], x[-1], x.roll(1, 0), x.t().flatten(), x.reshape(2, -1), x.repeat(2, 1)"),
        ("9x4", "x = a[a[:, 0] > -1]\nreturn torch.constant_pad_nd(x, [1, 0, 2, 1], 7.0), x.split_with_sizes([1, len(x) - 1]), x[x[:, 1] > 0], x.gather(0, x.argsort(0))"),
        ("9x3", "i = (a[:, 0] > 0).nonzero()[:, 0]\nreturn a.index_copy(0, i, -a[i]), a.index_add(0, i // 2, a[i]), a.index_fill(0, i, 3.0)"),
        ("6x2x5x5", "x = a[a[:, 0, 0, 0] > -1]\nreturn torch.layer_norm(torch.max_pool2d(torch.conv2d(x, self.w([3, 2, 2, 2])), [2, 2]), [2, 2])"),
    ]
    nothing_chosen: [
        ("2..6x3", "x = a[a[:, 0] > 9]\nreturn x, (x > 0).any(), (x > 0).all(0), x.sum(0), x.prod(), x.mean(), x.t() @ x, x.sort(0), x.cumsum(0), x.flip(0), torch.cat([x, a, x]), x[:2], x.softmax(0)"),
    ]
    computed_counts: [
        ("3..9x2", "k = int((a[:, 0] > 0).sum())\nreturn a[:k], a[k:], a[:-k - 1], a[k - 1:k + 20], a.topk(k, 0), a.narrow(0, 0, k)"),
        ("3..9x2", "m = a[:, 0] > 0\nx, y = a.split_with_sizes([int(m.sum()), int((~m).sum())])\nreturn torch.cat([x.exp(), -y])"),
    ]
    distinct_values: [
        ("2..9:i64", "torch._unique2(a, True, True, True), torch._unique(a, True, True), torch.unique_consecutive(a, True, True)"),
        ("2..9x2:i64", "torch.unique_dim(a, 0, True, True, True), torch.unique_dim_consecutive(a, 0, True, True), torch._unique2(a, True, True, False)"),
        ("9:i64 9", "a.bincount(), a.bincount(b, 7), torch.one_hot(a), b.tensor_split(a[:2].sort()[0])"),
    ]
    predicted_lengths: [
        ("2..6x4 2..6:i64", "x = a.repeat_interleave(b.clamp(1, 3), 0).t()[None]\nreturn torch.conv1d(x, self.w([2, 4, 3]), None, [1], [1]), torch.conv_transpose1d(x, self.w([4, 2, 4]), None, [2], [1])"),
        ("4..6x4 4..6:i64", "x = a.repeat_interleave(b.clamp(1, 3), 0).t()[None]\nreturn torch.max_pool1d(x, [3], [2], [1]), torch.avg_pool1d(x, [3], [2], [1], False, False), torch.group_norm(x, 2), torch.reflection_pad1d(x, [2, 3])"),
        ("2..6x8 2..6:i64", "x = a.repeat_interleave(b + 1, 0)[None, None]\nreturn torch.scaled_dot_product_attention(x, x, x), torch.scaled_dot_product_attention(x, x, x, None, 0.0, True)"),
    ]
    packed_sequences: [
        (
            "3..6x3x4 3:i64",
            "n = (b + 1).sort(descending=True)[0]\nx, sizes = torch._pack_padded_sequence(a, n, False)\n\
             w = [self.w([6, 4]), self.w([6, 2]), -self.w([6, 4]), -self.w([6, 2])]\n\
             y, h = torch.gru(x, sizes, self.w([2, 3, 2]), w, False, 1, 0.0, False, True)\n\
             return x, sizes, y, h, torch._pad_packed_sequence(y, sizes, True, -1.0, 0), torch._pad_packed_sequence(y, sizes, False, 0.0, len(a))"
        ),
    ]
    branches: [
        ("4x3", "if a.sum() > 0:\n  b, n = a.exp(), 1\nelif a.min() < -1.9:\n  b, n = a, 2\nelse:\n  b, n = self.w([3]).expand_as(a), 3\nreturn b * n"),
        ("1..8x3", "return a[:2] * 2 if len(a) > 4 else torch.cat([a, a])"),
        ("4x3", "return a[:1] if a[0, 0] > 0 else a.exp()"),
        ("4x3", "b = a * 1\nrow = b[1]\nif a[0, 0] > 0:\n  b += 1\nelse:\n  b[:, 0] = 5.0\nreturn b, row"),
        ("4x3", "if a[0, 0] > 0:\n  return {'x': [a, -a]}\nb = a.exp()\nreturn {'x': [b, b * 2]}"),
        ("6", "x = a[a > 1.5]\nreturn x.new_zeros([1]) if len(x) == 0 else x - x[0]"),
    ]
    loops: [
        ("1..5x3 2x3:i64 2x3:bool ():i64", "for t in range(int(d)):\n  b, c = b * 2, ~c\nx, y = b[0], c[0]\nfor t in range(int(d)):\n  x, y = x + 1, ~y\nreturn x, y, a"),
        (
            "2..7x3",
            "h = a[0] * 0\nxs, ys = [a[1]], annotate(List[Tensor], [])\nfor t in range(len(a)):\n  h = (h + a[t]).tanh()\n  xs.append(h)\n  ys.append(h[None] * t)\n\
             xs.append(-h)\nreturn torch.stack(xs), torch.stack(xs, -1), torch.cat(xs), torch.cat(ys, -1), torch.cat(ys, -2), h"
        ),
        ("1..5x3", "h = a[0]\nfor t in range(len(a) - 1):\n  h = h * a[t]\nfor t in range(len(a)):\n  h = h + 1\n  if h.sum() > 4:\n    break\nreturn h"),
        ("1..4x3", "n = 0\nwhile a.abs().max() > 0.1:\n  a = a / 2\n  n += 1\nreturn a, a * n"),
        ("2..7x3", "state = (a[0], a[0] * 0)\nfor t in range(1, len(a)):\n  state = (state[1] + a[t], state[0].tanh())\nreturn state"),
        ("2..7x3", "out = torch.zeros_like(a)\ntotal = a[0] * 0\nfor t in range(len(a)):\n  total += a[t]\n  out[t] = total\nreturn out, total"),
        ("6", "for i in range(6):\n  if a[i] > 0.5:\n    return a * i\n  a = a + 0.25\nreturn a"),
        ("4 3:i64", "for i in range(int(b.sum())):\n  for j in range(int(b[0]) + 1):\n    a = a.cos() if a[j] > 0.7 else a + 0.1\nreturn a"),
    ]
}
