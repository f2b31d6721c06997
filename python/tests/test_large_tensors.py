"""The evaluator works through a large tensor in blocks of rows, and gives the same values."""

import torch
from support import Case, Model
from torch.nn import functional as F

#: A square of this side is large, and its last block is shorter than the others.
SIDE = 2101


class Blocks(Case):
    def check_once(self, function, *shapes):
        sample, feed = (tuple(torch.randn(shape) for shape in shapes) for _ in range(2))
        self.check(Model(function), sample, [feed], verify=False)

    def test_pointwise_work_broadcasts_rows_and_columns(self):
        def forward(_, x, row, column):
            return torch.where(x > column, F.silu(x * row + column), row)

        self.check_once(forward, (SIDE, SIDE), (1, SIDE), (SIDE, 1))

    def test_what_others_read_of_it_is_kept_whole(self):
        def forward(_, x):
            early = x.sin().abs()
            later = (early + x).tanh()
            return early, (later.exp() * 2).sum(0), later.T @ x[:, :1]

        self.check_once(forward, (SIDE, SIDE))

    def test_attention_as_an_operator_and_as_products(self):
        def forward(_, query, key, value, bias):
            written = (query @ key.mT / 3 + bias).softmax(-1) @ value
            causal = F.scaled_dot_product_attention(query, key, value, is_causal=True)
            return written, causal, F.scaled_dot_product_attention(query, key, value, bias)

        self.check_once(forward, *[(1, 1, SIDE, 8)] * 3, (1, 1, SIDE, SIDE))
