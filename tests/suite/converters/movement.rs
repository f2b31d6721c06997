//! Operators that move elements.

super::tables! {
    more_updates_than_places: [
        ("1..3x3..9 1..3x16:i64", "a.scatter(1, b, 7.0), (a > 0).scatter(1, b, True)"),
    ]
    reshaping: [
        ("1..4x6x2", "a.view([a.size(0), -1, 3]), a.reshape([-1]), torch._unsafe_view(a, [-1, 4]), a.flatten(1), a.ravel(), a.unflatten(1, [-1, 2])"),
        ("2x6 3x4 ()", "a.view_as(b), a.t().reshape_as(b), c.flatten(), c.unsqueeze(-1), c.squeeze(0)"),
        ("2..4x1x3x1", "a.squeeze(), a.squeeze(-1), a.squeeze(2), a.squeeze([1, 2]), a.unsqueeze(-2), a.unsqueeze(4)"),
        ("1..4x3x2 2x3:bool", "a.permute([2, 0, -2]), a.transpose(0, -1), b.t(), torch.numpy_T(a), torch.mT(a), a.movedim(0, -1), a.movedim([0, 1], [1, 0])"),
        ("1..4x1 3:bool", "a.expand([2, -1, 3]), b.broadcast_to([len(a), 3]), b.expand_as(a + b), torch.broadcast_tensors([a, b])"),
        ("1..4 3", "torch.meshgrid([a, b], indexing='ij'), torch.meshgrid([a, b, b], indexing='xy')"),
        ("1..2x8x1..4x6 3x4x6", "torch.pixel_shuffle(a, 2), torch.pixel_unshuffle(b, 2), torch.channel_shuffle(a, 2)"),
        ("1..4x3 ()", "torch.atleast_1d(b), torch.atleast_2d([a[0], b]), torch.atleast_3d([a, a[0], b]), a.swapaxes(0, 1), a.swapdims(-1, 0), a.moveaxis(0, 1), torch.mH(a), torch.matrix_H(a), a.adjoint()"),
        ("2..4x1x6", "torch.view_copy(a, [-1]), torch.squeeze_copy(a), torch.unsqueeze_copy(a, 0), torch.permute_copy(a, [2, 0, 1]), torch.transpose_copy(a, 0, 2), torch.t_copy(a[0]), torch.expand_copy(a, [-1, 2, 6]), torch.native_channel_shuffle(a.view([-1, 6, 1]), 2)"),
    ]
    joining: [
        ("1..4x3 2x3:i32", "torch.cat([a, b, a]), torch.cat([a, torch.zeros([0]), a[:, :0], a], -1), torch.stack([a, -a], -2)"),
        ("1..4x7", "a.split(3, -1), a.split([2, 5], 1), a.split_with_sizes([1, len(a) - 1]), torch.unsafe_split(a, 4, 1)"),
        ("2..9x6", "a.chunk(2), a.chunk(4, 1), torch.unsafe_chunk(a, 2, 1), a.unbind(1)"),
        ("1..4x3", "a.repeat([2, 1, 3]), a.repeat([1, len(a)]), a.tile([2]), a.repeat_interleave(2, 0), a.repeat_interleave(3)"),
        ("1..4x3 3", "torch.concat([a, a]), torch.concatenate([a, a], 1), torch.hstack([b, b[0]]), torch.hstack([a, a]), torch.vstack([a, b]), torch.row_stack([b, b]), torch.dstack([a, a]), torch.column_stack([a, a[:, 0]])"),
        ("1..7x4x2", "a.tensor_split(3), a.tensor_split([3, 1, -1, 9], 1), a.tensor_split(torch.tensor([1, 2])), a.hsplit(2), a.vsplit([1]), a.dsplit(2)"),
        ("1..4x3", "torch.split_copy(a, 2, 1), torch.split_with_sizes_copy(a, [1, 2], 1), torch.unsafe_split_with_sizes(a, [2, 1], 1), torch.unbind_copy(a, 1)"),
        ("1..4x3 4 ():i64", "n = torch.stack([c, 3 - c, c * 0 + 1])\nreturn a.repeat_interleave(torch.tensor([2, 0, 1]), 1), a.repeat_interleave(torch.tensor([2])), a.repeat_interleave(n, 1, output_size=4), torch.repeat_interleave(n, output_size=4)"),
        ("1..4 4", "torch.cartesian_prod([a, b, a]), torch.cartesian_prod([a]), torch.combinations(b, 3), torch.combinations(b, 2, True)"),
    ]
    slicing: [
        ("1..9x5", "a.slice(0, 1), a[:-1], a[-3:], a[::2, 1:100:3], a[2:4], a[:, 4:2], a[len(a) // 2:]"),
        ("1..4x3x2 1..4:i64", "a[torch.arange(len(a)), b - 1], a[torch.arange(len(a))[:, None], torch.arange(2)[None] - 1], a[:, :, 0][torch.arange(len(a))[:, None, None], b[:, None, None].expand([-1, 2, 3])]"),
        ("2..5x4 ():i64", "a.select(0, -1), a[1], a[:, 2], a.select(1, int(b - 1)), a.narrow(0, -2, 2)"),
        ("3..6x6 2", "a.slice_scatter(a[1:] * 2, 0, 0, -1), a.slice_scatter(-a[:, :3], 1, 1, 6, 2), a.select_scatter(a[0], 0, -1)"),
        ("1..5x4", "a.flip([0, -1]), a.roll([1, -5], [0, 1]), a.roll([3])"),
        ("2..6x3x4", "a.diagonal(), a.diagonal(1, -1, 0), a.diagonal(-2, 1, 2), a.unfold(0, 2, 2), a.unfold(-1, 3, 1)"),
        ("1..2x2x4..7x5", "torch.im2col(a, [2, 3], [2, 1], [1, 0], [1, 2])"),
        ("2..5x4 ():i64", "a.flipud(), a.fliplr(), [a.rot90(k, [1, 0]) for k in [-1, 1, 2]], a.narrow(1, b - 4, 2), a.narrow_copy(1, 1, 2), torch.slice_copy(a, 0, 1), torch.select_copy(a, 1, 2)"),
        ("2..5x4", "torch.unfold_copy(a, 1, 2, 2), a.as_strided([2, 3], [1, 2], 1), torch.as_strided_copy(a, [len(a), 2], [4, 0])"),
        ("1..2x2x4..7x5", "torch.col2im(torch.im2col(a, [2, 3], [2, 1], [1, 0], [1, 2]), a.size()[2:], [2, 3], [2, 1], [1, 0], [1, 2])"),
        ("2..5x3x4 3:i32", "a.diag_embed(1, 0, 2), a.diag_embed(-2, -1, 1), b.diag(-1), a[0].diag(1), a[:, 0].diagflat(), a[:, 0].trace(), torch.block_diag([a[:, 0], b, b[0]])"),
        ("2..5x3x4", "a.diagonal_scatter(-torch.diagonal_copy(a, 1, 2, 0), 1, 2, 0), a.diagonal_scatter(-torch.linalg_diagonal(a, offset=-1), -1, 1, 2)"),
    ]
    padding: [
        ("1..2x2x3..6x5 3:bool 3:i32", "torch.pad(a, [1, 2, -1, 3], 'constant', 1.5), torch.constant_pad_nd(b, [1, 0], 1), torch.pad(c, [0, 2])"),
        ("1x2x3..6x5", "[torch.pad(a, [2, 1, 0, 2], mode) for mode in ['reflect', 'replicate', 'circular']], torch.pad(a, [-1, 2, 1, 1], 'circular')"),
        ("1x1x3..9x4", "torch.pad(a, [0, 0, 0, -a.size(2) % 4])"),
        ("2x3x4", "torch.reflection_pad1d(a, [1, 2]), torch.reflection_pad2d(a, [1, 2, 2, 0]), torch.reflection_pad3d(a[None], [1, 1, 1, 1, 1, 1])"),
        ("2x3x4", "torch.replication_pad1d(a, [5, -1]), torch.replication_pad2d(a, [1, 2, 2, 0]), torch.replication_pad3d(a[None], [1, 1, 1, 1, 1, 1])"),
    ]
    indexing: [
        ("1..4x2:i64 3x4 1..5:i64", "torch.embedding(self.w([5, 3]), a, 0), b.index_select(1, c), b.index_select(0, c[0])"),
        ("1..4x4 1..4x6:i64 3x4:bool", "a.gather(1, b), a.gather(-1, b[:1, :2]), c.gather(1, b[:1])"),
        ("3x5 3x5 3x1:i64", "a.scatter(1, b.argsort()[:, :2], b), a.scatter(1, c, 7), (a > 0).scatter(1, c, 1)"),
        ("3x4x5 2:i64 3x1:i64", "torch.index(a, [b]), a[:, b - 2], a[:, b, c], a[b, :, -1 - c]"),
        ("3x4x5 4:i64", "a[:, self.w([4]) > 0], a[self.w([3, 4]) > 0], a[torch.tensor([-1, 0])]"),
        ("3..5x4x5 5", "i = torch.tensor([2, 0])\nreturn a.index_put([i, i + 1], b), a.index_put([a > 0], b[0]), a.index_put([a[:, 0, 0] > 0], b[0])"),
        ("3..5x4 1x6:i64", "a.take(b - 2), a.take_along_dim(b, 1), a.take_along_dim(b), torch._unsafe_index(a, [b])"),
        ("1..9:i64 1..9", "w, at = self.w([3, 4]), torch.tensor([0, 0, 1, 1])\nreturn [torch.embedding_bag(w, a, at, False, mode, False, None, False, 1)[0] for mode in range(3)], torch._embedding_bag(w, a, at, False, 0, False, b)[0]"),
        ("2x5x3", "n = torch.tensor([[2, 0, 3], [1, 4, 0]])\nreturn [torch.segment_reduce(a, how, lengths=n, axis=1, initial=0.5) for how in ['sum', 'mean', 'max', 'min', 'prod']]"),
        ("6x3", "[torch.segment_reduce(a, how, offsets=torch.tensor([0, 1, 1, 6])) for how in ['sum', 'mean', 'max']]"),
        ("2x3 2x5", "a.scatter(1, torch.tensor([[0, 1, 2, 0, 1], [2, 2, 1, 0, 0]]), b * 0 + 7)"),
        ("7:i64", "torch._embedding_bag_forward_only(self.w([3, 4]), a, torch.tensor([0, 5, 7]), False, 1, False, None, True)[0]"),
    ]
    scattering: [
        ("3..5x4 2..6x3:i64 6x5", "a.scatter_add(0, b, c), a.scatter(0, b, 1.5, reduce='multiply'), a.scatter_add(1, b[:2], c.log()), (a > 0).scatter_add(0, b, c > 1)"),
        ("4x3 5x3:i64 5x3", "[[a.scatter_reduce(0, b, c, op, include_self=own) for op in ['sum', 'prod', 'mean', 'amax', 'amin']] for own in [True, False]]"),
        ("2x4:i32 1..6:i64 2x1..6:i32", "a.index_add(1, b, c, alpha=2), a.index_reduce(1, b, c, 'mean'), a.index_reduce(-1, b, c, 'amax', include_self=False), a.index_fill(1, b - 1, 7)"),
        ("3..5x4 ():i64 ()", "a.index_copy(0, torch.stack([b, (b + 1) % 3]), -a[:2]), c.index_add(0, b * 0, c), c.index_fill(0, b * 0, 2), c.scatter_add(0, b * 0, c)"),
        ("3..5x4x3 6:i64 6", "a.index_put([b, b - 1], c[:3], True), torch._unsafe_index_put(a, [b], c[0], True), a.index_put([a > 0], c[0], True), a.put(b - 1, c, True), a.put(torch.tensor([1, -1]), c[:2])"),
        ("1..3x4 4:bool 12", "a.masked_scatter(b, c), a.masked_scatter(a > 0, c)"),
        ("3000x3 2..2000:i64 2..2000x3:i32", "i = (b * 7 + torch.arange(len(b))) % 50 * 59\nreturn a.index_add(0, i, c.float()), a.t().int().scatter_reduce(1, (i + c.t().abs())[:2], c.t(), 'amin', include_self=False)"),
    ]
}
