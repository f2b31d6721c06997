//! The layers of neural networks.

super::tables! {
    a_kernel_for_each_picture: [
        ("1..3x2x5x6 1..3x4x2x3x3", "torch.conv2d(a.flatten(0, 1)[None], b.flatten(0, 1), None, [2, 1], [1, 0], [1, 2], len(a))"),
        ("1..3x2x5x6 1..3x2x4x3x3", "torch.conv_transpose2d(a.flatten(0, 1)[None], b.flatten(0, 1), None, [2, 2], [1, 0], [1, 0], len(a))"),
    ]
    fake_quantization: [
        ("2x3", "torch.fake_quantize_per_tensor_affine(a, 0.07, 3, -8, 7), torch.fake_quantize_per_tensor_affine_cachemask(a, 0.07, 3, 0, 255)[0]"),
        ("2x3", "s, z = self.w([3]).abs() / 9, torch.arange(3, dtype=3)\nreturn torch.fake_quantize_per_channel_affine(a, s, z, 1, -8, 7), torch.fake_quantize_per_channel_affine_cachemask(a, s, z, 1, 0, 15)[0]"),
        ("2x3", "torch.fused_moving_avg_obs_fake_quant(a, torch.zeros([1], dtype=4), torch.ones([1], dtype=4), -torch.ones([1]), torch.ones([1]), torch.full([1], 0.07), torch.ones([1], dtype=3), 0.01, -8, 7, 0)"),
        ("3x5", "on = torch.ones([1], dtype=4)\nreturn torch.fused_moving_avg_obs_fake_quant(a, on * 0, on, torch.tensor([-1.3, 0.2, 0.0]), torch.tensor([0.4, 1.9, 0.0]), torch.ones([3]), torch.ones([3], dtype=3), 0.01, -128, 127, 0, True, True)"),
    ]
    convolution: [
        ("1..3x4x7..12x9", "torch.conv2d(a, self.w([6, 2, 3, 2]), self.w([6]), [2, 1], [1, 2], [1, 2], 2)"),
        ("2x3x9..14 3x9", "torch.conv1d(a, self.w([4, 3, 3]), None, [2], [1]), torch.conv1d(b, self.w([4, 3, 3]))"),
        ("1x2x4x5x6", "torch.conv3d(a, self.w([3, 2, 2, 3, 1]), self.w([3]), [1], [1])"),
        ("2x3x8x9", "torch.conv2d(a, self.w([4, 3, 4, 2]), None, [1], 'same', [1, 3]), torch.conv2d(a, self.w([4, 3, 3, 3]), None, [1], 'valid')"),
        ("2x3x8x9", "torch._convolution_mode(a, self.w([4, 3, 2, 2]), None, [1], 'same', [1], 1)"),
        ("2x3x8x9 4x3x3x3 4", "torch.convolution(a, b, c, [1, 1], [0, 0], [1, 1], False, [0, 0], 1)"),
        ("2x3x8x9", "torch._convolution(a, self.w([3, 2, 3, 3]), None, [2, 2], [1, 1], [1, 1], True, [1, 0], 1, True, False, True, True)"),
        ("1..3x4x3..6x5", "torch.conv_transpose2d(a, self.w([4, 3, 3, 3]), self.w([6]), [2, 3], [1, 0], [1, 2], 2)"),
        ("2x2x7", "torch.conv_transpose1d(a, self.w([2, 3, 3]), self.w([3]), [2], [1], [1], 1, [3])"),
        ("1x2x3x4x2", "torch.conv_transpose3d(a, self.w([2, 3, 2, 2, 2]), None, [2])"),
    ]
    pooling: [
        ("1..3x2x4..13x7", "torch.max_pool2d(a, [3], [2], [1]), torch.max_pool2d(a, [2, 3], [], [0], [1], True)"),
        ("1x2x5..12x7", "torch.max_pool2d(a, [2], [2], [1], [1], True), torch.max_pool2d(a, [3, 2], [2], [1], [2], True)"),
        ("2x9 1x2x4x5x6", "torch.max_pool1d(a, [3], [2]), torch.max_pool3d(b, [2], [2], [0], [1], True)"),
        ("1x2x4..13x8", "torch.avg_pool2d(a, [3], [2], [1]), torch.avg_pool2d(a, [3], [2], [1], False, False)"),
        ("1x2x4..13x8", "torch.avg_pool2d(a, [3], [2], [1], True), torch.avg_pool2d(a, [3], [3], [1], True, False)"),
        ("1x2x7x8", "torch.avg_pool2d(a, [2], [2], [0], True), torch.avg_pool2d(a, [3], [2], [1], True, True, 2)"),
        ("2x3x9 2x4x5x6", "torch.avg_pool1d(a, [4], [3], [2]), torch.avg_pool3d(b, [2, 3, 2], [], [1])"),
        ("1..3x2x6x8", "torch.adaptive_avg_pool2d(a, [1, 1]), torch.adaptive_avg_pool2d(a, [3, 2]), torch.adaptive_avg_pool2d(a, [4, 11])"),
        ("1x2x2..17 2x4x5x6", "torch.adaptive_avg_pool1d(a, [3]), torch.adaptive_avg_pool3d(b, [2, 3, 6])"),
        ("1x2x3..9x8", "torch.adaptive_max_pool2d(a, [1, 1])[0], torch.adaptive_max_pool2d(a, [2, 3])[0]"),
        ("2x3x8 1x2x4x4x4", "torch.adaptive_max_pool1d(a, [4])[0], torch.adaptive_max_pool3d(b, [2, 2, 2])[0]"),
        ("1x2x3..9x8 2x7", "torch.adaptive_max_pool2d(a.round(), [2, 3]), torch.adaptive_max_pool2d((a + 1.8).log(), [5, 4]), torch.adaptive_max_pool1d(b, [1]), torch._adaptive_avg_pool2d(a, [2, 3]), torch._adaptive_avg_pool3d(a, [1, 2, 5])"),
        ("1x2x5..9x6", "x = a.round()\nreturn torch.max_pool2d_with_indices(x, [3, 2], [2], [1], [2, 1], True), torch.max_pool1d_with_indices(x[0], [3], [1], [1]), torch.max_pool3d_with_indices(x, [2])"),
        ("1..2x2x4..7x6", "x, i = torch.max_pool2d_with_indices(a, [3], [1])\ny, j = torch.max_pool3d_with_indices(a, [2])\nreturn torch.max_unpool2d(x, i, a.size()[2:]), torch.max_unpool3d(y, j, a.size()[1:], [2, 2, 2], [0, 0, 0])"),
    ]
    normalization: [
        ("1..3x4x5 2x4", "m, v = self.w([4]), self.w([4]).exp()\nreturn [torch.batch_norm(x, v, m, m, v, False, .1, .01, True) for x in [a, b]]"),
        ("2..5x4x5", "torch.batch_norm(a, None, self.w([4]), None, None, True, .1, 1e-5, True)"),
        ("2x3x5x5", "x = torch.conv2d(a, self.w([4, 3, 1, 1]))\nreturn torch.batch_norm(x, None, None, self.w([4]), self.w([4]).exp(), False, .1, .01, True), x"),
        ("2x3x5x5", "torch.conv2d(a, self.w([4, 3, 1, 1]), self.w([4])) * self.w([4, 1, 1]) + self.w([4, 1, 1]) + self.w([5])"),
        ("1..3x4x3..6x5", "torch.instance_norm(a, self.w([4]), None, None, None, True, .1, 1e-5, True)"),
        ("2x4x5", "torch.instance_norm(a, None, None, self.w([4]), self.w([4]).exp(), False, .1, 1e-5, True)"),
        ("1..3x6x2..5 2x4x3:f16", "torch.group_norm(a, 2, self.w([6]), self.w([6])), torch.group_norm(b, 1)"),
        ("1..3x4x5 7", "torch.layer_norm(a, [5], self.w([5]), self.w([5])), torch.layer_norm(a, [4, 5], None, None, .1), torch.layer_norm(b, [7])"),
        ("2x3..9 2x3x4x5", "torch.layer_norm(a, [a.size(1)]), torch.layer_norm(b, [4, 5], self.w([4, 5]))"),
        ("1..3x4x5", "torch.rms_norm(a, [5], self.w([5])), torch.rms_norm(a, [4, 5], None, .1)"),
        ("2..4x4x5", "m, v = self.w([4]), self.w([4]).exp()\nreturn torch.native_batch_norm(a, v, m, None, None, True, .1, .01), torch._native_batch_norm_legit(a, None, None, True, .1, .01), torch._native_batch_norm_legit_no_training(a, v, m, m, v, .1, .01)"),
        ("1..3x4x5", "torch.native_layer_norm(a, [4, 5], self.w([4, 5]), None, .1), torch.native_group_norm(a, self.w([4]), None, len(a), 4, 5, 2, .1)"),
        ("1..3x4x5", "m, v = self.w([4]), self.w([4]).exp()\nreturn torch._native_batch_norm_legit_functional(a, v, m, m, v, False, .1, .01)[0]"),
    ]
    linear: [
        ("1..3x2x4 4", "torch.linear(a, self.w([5, 4]), self.w([5])), torch.linear(b, self.w([5, 4])), torch.linear(a, b)"),
        ("1..3x1x2x4 3x4x5 4", "a.matmul(b), a.matmul(c), c.matmul(b), c.matmul(c), c.dot(c), b[0].t().mv(c)"),
        ("2x3x1..4 2x1..4x5 3x1", "a.bmm(b), a[0].mm(b[0]), c.mm(c.t()), c[:, 0].outer(b[0, 0])"),
        ("5 3x4 4x5", "a.addmm(b, c, beta=2, alpha=.5), (a / 0).addmm(b, c, beta=0), b[:, 0].addmv(b, c[:, 0])"),
        ("3x5 2x3x4 2x4x5", "a.baddbmm(b, c, alpha=3)"),
    ]
    einsum: [
        ("1..3x2x4x5 1..3x2x6x5", "torch.einsum('bhid,bhjd->bhij', [a, b]), torch.einsum('...id, ...jd', [a, b])"),
        ("3x4 4x5 5", "torch.einsum('ij,jk,k->i', [a, b, c]), torch.einsum('ji', [a]), torch.einsum('ij->', [a]), torch.einsum('i,j', [c, c])"),
        ("2x1x4 3x1 2x3x4", "torch.einsum('...d,...d->...', [a, b]), torch.einsum('abc,abc->cb', [a, c])"),
        ("1..3x3 5x3x4 1..3x4", "torch._trilinear(a, b, c, [1, 3], [0], [1, 2], [2, -1])"),
    ]
    attention: [
        ("1..3x2x2..6x8", "torch.scaled_dot_product_attention(a, a.cos(), a.sin()), torch.scaled_dot_product_attention(a, a, a, None, 0., True, scale=.3)"),
        ("2x2x9x8 2x2x2x8 9x2:bool 2x1x9x2", "torch.scaled_dot_product_attention(a, b, b, c), torch.scaled_dot_product_attention(a, b, b, d)"),
        ("2x4x3x8 2x2x5x8", "torch.scaled_dot_product_attention(a, b, b.cos(), enable_gqa=True)"),
        ("1..3x4x1..7x8 1..3x2x1..9x8", "[torch.scaled_dot_product_attention(a, b, b.cos(), None, 0., causal, enable_gqa=True) for causal in [False, True]]"),
        ("1..3x2x1..9x16 1..3x1x1x1..9:bool 1..9x1..9", "torch.scaled_dot_product_attention(a, a.cos(), a.sin(), b), torch.scaled_dot_product_attention(a, a.cos(), a.sin(), c.relu().log())"),
        ("1..3x4x2..6x8 1..3x1x3..9x8 1..3x4x2..6x3..9:bool", "torch.scaled_dot_product_attention(a, b, b.cos(), c, enable_gqa=True), torch.scaled_dot_product_attention(a, b, b.cos(), c)"),
        ("2x2x1..6x5 2x2x7x5 2x2x7x3", "torch.scaled_dot_product_attention(a, b, c, None, 0., True), torch.scaled_dot_product_attention(a[0], b[0], b[1]), torch.scaled_dot_product_attention(a, b, b)"),
        ("1..2x2x1..6x8:f16", "torch.scaled_dot_product_attention(a, a.cos(), a.sin(), None, 0., True)"),
        ("1..3x1..6x8", "torch._native_multi_head_attention(a, a, a, 8, 2, self.w([24, 8]) / 3, self.w([24]), self.w([8, 8]), self.w([8]), None, False)[0]"),
        ("1..3x5x8", "torch._native_multi_head_attention(a, a, a, 8, 2, self.w([24, 8]) / 3, self.w([24]), self.w([8, 8]), self.w([8]))"),
        ("2x5x8", "mask = self.w([2, 5]) > 0\nreturn torch._native_multi_head_attention(a, a, a, 8, 2, self.w([24, 8]) / 3, self.w([24]), self.w([8, 8]), self.w([8]), mask, True, False, 1)"),
        (
            "1..3x5x8",
            "v, mask = self.w([8]), torch.ones([5, 5]).triu(1) > 0\n\
             return [torch._transformer_encoder_layer_fwd(a, 8, 2, self.w([24, 8]) / 3, self.w([24]), self.w([8, 8]), v, first, first, \
             1e-5, v, v.cos(), v.exp(), v, self.w([6, 8]), self.w([6]), self.w([8, 6]), v, mask, 0) for first in [True, False]]",
        ),
        ("1..2x4x2..6x8 1..2x2x5x8 1x1x1x5", "torch._scaled_dot_product_flash_attention_for_cpu(a, b, b.cos(), attn_mask=c)[0]"),
    ]
    recurrent: [
        (
            "1..3x4x3 2x1..3x5",
            "p = [self.w([20, 3]), self.w([20, 5]), self.w([20]), self.w([20]).cos()]\n\
             return torch.lstm(a, [b, -b], p + [x / 2 for x in p], True, 1, 0., False, True, True)",
        ),
        ("4x2x3 1x2x2 1x2x5", "torch.lstm(a, [b, c], [self.w([20, 3]), self.w([20, 2]), self.w([2, 5])], False, 1, 0., False, False, False)"),
        ("4x2x3 2x2x3", "torch.gru(a, b, [self.w([9, 3]), -self.w([9, 3]), self.w([9]), self.w([9]).cos()] * 2, True, 2, .5, False, False, False)"),
        ("4x2x3 1x2x3", "p = [self.w([3, 3]), -self.w([3, 3])]\nreturn torch.rnn_tanh(a, b, p, False, 1, 0., False, False, False), torch.rnn_relu(a, b, p, False, 1, 0., False, False, False)"),
        (
            "1..3x1..9x3",
            "h, p = a.new_zeros([4, len(a), 2]), [self.w([8, 2]), self.w([8]), self.w([8]).cos()]\n\
             return torch.lstm(a, [h, h], ([self.w([8, 3])] + p) * 2 + ([self.w([8, 4])] + p) * 2, True, 2, 0., False, True, True)",
        ),
        ("1..9x1..3x3 2x1..3x3", "torch.gru(a, b, [self.w([9, 3]), -self.w([9, 3]), self.w([9]), self.w([9]).cos()] * 2, True, 1, 0., False, True, False)"),
        ("2x1..9x3 1x2x3", "p = [self.w([3, 3]), -self.w([3, 3])]\nreturn torch.rnn_tanh(a, b, p, False, 1, 0., False, False, True), torch.rnn_relu(a, b, p, False, 1, 0., False, False, True)[1]"),
        ("2x3 2x4", "torch.lstm_cell(a, [b, -b], self.w([16, 3]), self.w([16, 4])), torch.gru_cell(a, b, self.w([12, 3]), self.w([12, 4]), None, self.w([12]))"),
        ("2x3 2x4", "torch.rnn_tanh_cell(a, b, self.w([4, 3]), self.w([4, 4])), torch.rnn_relu_cell(a, b, self.w([4, 3]), self.w([4, 4]))"),
    ]
    resizing: [
        ("1..2x2x3..9x5", "torch.upsample_nearest2d(a, None, [2., 3.]), torch.upsample_nearest2d(a, [7, 4], None), torch.upsample_nearest2d(a, None, [1.5, .7])"),
        ("1x2x14 1x1x2x3x4", "torch.upsample_nearest1d(a, [46]), torch.upsample_nearest1d(a, [15], 1.1), torch.upsample_nearest3d(b, [3, 5, 2], None)"),
        ("1x2x7 1x2x4x5:u8", "torch._upsample_nearest_exact1d(a, None, [1.7]), torch._upsample_nearest_exact2d(b, [9, 3], None), torch._upsample_nearest_exact1d(a, [21], None)"),
        ("1x1x2x3x4", "torch._upsample_nearest_exact3d(a, [3, 5, 2], None)"),
        ("1x2x3..9x5", "[torch.upsample_bilinear2d(a, size, size[1] != 4, None) for size in [[7, 4], [7, 9], [1, 3]]]"),
        ("1x2x3..9x5", "torch.upsample_bilinear2d(a, None, False, [1.5, 1.1]), torch.upsample_bilinear2d(a, None, True, [1.5, 2.])"),
        ("2x2x6 1x2x3x4x2", "torch.upsample_linear1d(a, None, False, [2.3]), torch.upsample_linear1d(a, [4], False), torch.upsample_trilinear3d(b, [5, 3, 4], False, None)"),
        ("1x2x6x5", "torch.upsample_bicubic2d(a, [9, 4], False, None), torch.upsample_bicubic2d(a, [9, 4], True, None), torch.upsample_bicubic2d(a, None, False, [1.7, 1.1])"),
        ("1..2x2x5x6 1..2x3x4x2", "[torch.grid_sampler(a, b, mode, (mode + 1) % 3, mode == 1) for mode in range(3)], torch.grid_sampler_2d(a, b, 0, 0, True)"),
        ("1x2x3x4x5 1x2x2x3x3", "torch.grid_sampler_3d(a, b, 0, 1, False)"),
        ("1x2x3..19x11", "[torch._upsample_bilinear2d_aa(a, size, size[1] == 4, None) for size in [[7, 4], [5, 17], [1, 3]]], torch._upsample_bilinear2d_aa(a, None, False, [.4, 1.05])"),
        ("1x2x3..19x11", "[torch._upsample_bicubic2d_aa(a, size, size[1] == 4, None) for size in [[7, 4], [5, 17], [1, 4]]], torch._upsample_bicubic2d_aa(a, None, False, [1.1, .3])"),
        ("1..3x2x3 1x3x4 1..5", "torch.affine_grid_generator(a, [len(a), 1, len(c), 3], False), torch.affine_grid_generator(b, [1, 1, 2, len(c), 4], True)"),
        ("1x2x1..5x6 1x3x9x2", "[[torch.grid_sampler(a, b, 2, outside, aligned) for outside in [1, 2]] for aligned in [False, True]]"),
    ]
}
