"""A plan grows with the model, and not with the product of its sizes."""

import torch
import torchvision
from support import Case, Model
from torch import randint, randn
from torch.nn import functional
from torch.testing import assert_close

import tch2trt

MIB = 1 << 20


class PlanTest(Case):
    def build(self, function, *args, **options):
        model = Model(lambda _, *inputs: function(*inputs))
        return tch2trt.convert(model, args, stats=True, **options)

    def test_a_scan_along_a_size_that_depends_on_the_data(self):
        def bags(x):
            rows = (x[:, 0] > 0).nonzero()[:, 0]
            return functional.embedding_bag(rows, x, torch.tensor([0, 5, 9]))

        for function in (lambda x: (x[x[:, 0] > 0] / 99 + 1).cumprod(0), bags):
            self.assertLess(self.build(function, randn(2000, 8)).stats["plan_bytes"], 3 * MIB)

    def test_padding_reads_no_element_past_a_count(self):
        for amounts in [(2, 3), (-2, 5), (3, -1), (4, -4), (0, 40)]:

            def function(x, amounts=amounts):
                return functional.pad(torch.cat([x[:4], x[x > 0]]), amounts, value=7.0)

            engine = self.build(function, randn(20))
            for x in (randn(20), -torch.ones(20), torch.rand(20)):
                assert_close(engine.evaluate(x), function(x))

    def test_a_graph_with_its_loops_removed(self):
        def function(x, edges):
            source, target = edges[:, edges[0] != edges[1]]
            return torch.zeros_like(x).index_add(0, target, x[source])

        engine = self.build(
            function, randn(50, 16), randint(50, (2, 200)), shapes=["2..1000x16", "2x2..2000"]
        )
        self.assertLess(engine.stats["plan_bytes"], 4 * MIB)

    def test_indices_that_are_known_are_not_compared_with_every_place(self):
        index = randint(1000, (2000,))
        engine = self.build(lambda x: torch.zeros(1000).index_add(0, index, x), randn(2000))
        self.assertLess(engine.stats["plan_bytes"], 2 * MIB)

    def test_an_index_that_is_expanded_is_sorted_once(self):
        def traffic(widen):
            def function(x, index):
                return x.new_zeros(500, 64).scatter_add(0, widen(index), x)

            return self.build(function, randn(1000, 64), randint(500, (1000,))).stats["traffic_bytes"]

        apart = traffic(lambda index: (index[:, None] + torch.arange(64)) % 500)
        self.assertLess(traffic(lambda index: index[:, None].expand(-1, 64)), apart / 2)
        self.assertLess(traffic(lambda index: index[:, None].repeat(1, 64)), apart / 2)

    def test_a_chain_of_gathers_does_not_double_with_each(self):
        steps = {
            "pointer jumping": lambda x, parents: (x, parents[parents]),
            "a scan": lambda x, parents: (x + x[parents], parents),
            "labels": lambda x, parents: (
                x.minimum(x[torch.stack([parents, parents // 2])].amin(0)),
                parents,
            ),
            "columns": lambda x, parents: (x.gather(1, x.argmax(1, True).expand_as(x)) / 2 - x, parents),
            "a mask": lambda x, parents: (x[parents] != (x > 0), parents),
        }
        for name, step in steps.items():

            def function(*values, step=step):
                for _ in range(14):
                    values = step(*values)
                return values

            with self.subTest(name):
                engine = self.build(function, randn(50, 3), randint(50, (50,)), shapes=["1..900x3", "1..900"])
                self.assertLess(engine.stats["plan_bytes"], 4 * MIB)
                feed = randn(70, 3), randint(70, (70,))
                assert_close(engine.evaluate(*feed), function(*feed))

    def test_suppression_stores_nothing_for_a_pair_of_boxes(self):
        corners = torch.rand(2000, 2)
        boxes = torch.cat([corners, corners + 0.1], 1)
        scores = torch.rand(2000).round(decimals=1)
        engine = self.build(lambda boxes, scores: torchvision.ops.nms(boxes, scores, 0.5), boxes, scores)
        self.assertLess(engine.stats["plan_bytes"], 2 * MIB)

    def test_a_bias_for_relative_positions_is_not_expanded_over_the_batch(self):
        table = randn(16, 8)

        def function(x, visible):
            positions = torch.arange(x.size(2))
            bias = table[(positions - positions[:, None]).abs().clamp(max=15)].permute(2, 0, 1)
            mask = torch.where(visible[:, None, None], bias, torch.finfo(torch.float32).min)
            return functional.scaled_dot_product_attention(x, x.cos(), x.sin(), mask)

        visible = torch.tensor([[True, False, True], [False] * 3]).repeat(1, 3)
        shapes = ["1..16x8x2..256x16", "1..16x2..256"]
        engine = self.build(function, randn(2, 8, 9, 16), visible, shapes=shapes, precision="fp16")
        self.assertLess(engine.stats["activation_bytes"], 16 * 8 * 256 * 256 * 2 / 2)

    def test_the_mean_of_an_image_is_cast_in_its_own_kernel(self):
        def kernels(mean):
            def function(layers, x):
                return layers.second(mean(layers.first(x)))

            model = Model(function, first=torch.nn.Conv2d(32, 32, 3), second=torch.nn.Conv2d(32, 32, 1))
            return tch2trt.convert(model, randn(8, 32, 30, 30), precision="fp16", stats=True).stats["kernels"]

        flat = kernels(lambda x: x.flatten(2).mean(2, keepdim=True)[..., None])
        self.assertEqual(kernels(lambda x: x.mean((2, 3), keepdim=True)), flat)
