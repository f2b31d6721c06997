"""What export leaves out of a model is found, and verification neither excuses itself nor cries wolf."""

import unittest

import torch
from support import Case, Model, dense, relative_error, rows, unbuilt
from torch import nn

import tch2trt


class Sizes(Case):
    def test_a_branch_for_a_size_of_one_is_kept_however_it_hides(self):
        for name, forward, feed in [
            ("long", lambda s, x: x * 2 if x.size(0) == 1 and x.size(1) > 300 else x, (1, 400)),
            ("exact", lambda s, x: x * 2 if x.shape == (1, 77) else x, (1, 77)),
            ("tiny", lambda s, x: (x - x.mean(0) if x.size(0) > 1 else x) * 1e-6, (1, 4)),
        ]:
            with self.subTest(name):
                model = Model(forward)
                engine = unbuilt(model, torch.randn(2, 16), shapes=["1..4x1..512"])
                for x in torch.randn(feed), torch.randn(3, 77), torch.randn(1, 20):
                    self.assertLess(relative_error(engine.evaluate(x), model(x)), 1e-5)

    def test_so_is_one_in_a_model_that_is_costly_to_verify(self):
        model = Model(lambda s, x: s.layer(x) * (2 if x.size(0) > 1 else 3), layer=dense(2048, 2048))
        self.check(model, torch.randn(2, 512, 2048), [torch.randn(1, 3, 2048)], shapes=["1..4x1..512x2048"])

    def test_one_that_is_only_a_shortcut_converts(self):
        model = Model(lambda s, x: x[0] if x.size(0) == 1 else x.mean(0))
        self.check(model, feeds=[rows(1), rows(3)], shapes=["1..4x4"])

    def test_a_size_that_is_used_as_a_key_is_found(self):
        for forward in [
            lambda s, x: x * s.gains.get(str(x.size(1)), 1),
            lambda s, x: x * s.gains.get(f"{x.size(0)}x{x.size(1)}", 1),
            lambda s, x: x * getattr(s, f"gain_{x.size(1)}", 1),
        ]:
            model = Model(forward, gains={"64": 2, "3x100": 3}, gain_77=4)
            with self.assertRaisesRegex(tch2trt.MismatchError, "makes a string of a size"):
                unbuilt(model, torch.randn(2, 15), shapes=["2..4x1..512"])


class Values(Case):
    def test_a_branch_that_is_skipped_while_exporting_is_kept(self):
        def eager():
            return not torch.compiler.is_compiling()

        for name, forward in [
            ("scaled", lambda s, x: x / 255 if eager() and x.abs().max() > 10 else x),
            ("clamped", lambda s, x: x.clamp(max=1000) if eager() and x.max() > 1000 else x),
            ("number", lambda s, x: x / 255 if eager() and x.max().item() > 10 else x),
            ("listed", lambda s, x: x / 255 if eager() and x.max().tolist() > 10 else x),
            ("rare", lambda s, x: -x if eager() and x[0, 0] == 42 else x),
        ]:
            with self.subTest(name):
                self.check(
                    Model(forward), rows(), [rows(), rows() * 100, rows() * 1e4, torch.full((2, 4), 42.0)]
                )

    def test_so_is_such_a_branch_on_a_size(self):
        model = Model(lambda s, x: x * 2 if not torch.compiler.is_compiling() and x.size(0) == 137 else x)
        self.check(model, feeds=[rows(136), rows(137)], shapes=["1..512x4"])

    def test_a_shortcut_or_a_check_that_is_skipped_converts(self):
        def forward(self, x, mask):
            if not torch.compiler.is_compiling():
                if x.isnan().any():
                    raise ValueError("not a number")
                if mask.all():
                    return x
            return x * mask

        masks = [torch.ones(2, 4, dtype=torch.int64), (rows() > 0).long()]
        for sample in masks:
            self.check(Model(forward), (rows(), sample), [(rows(), mask) for mask in masks])

    @unittest.skipIf(torch.__version__ < (2, 15), "needs a later PyTorch")
    def test_an_assert_on_values_is_checked_by_the_engine(self):
        def forward(self, x, lengths):
            assert lengths.max().item() <= x.size(1)
            return x * lengths[:, None]

        engine = self.check(Model(forward), (rows(), torch.tensor([2, 3])), [(rows(), torch.tensor([4, 1]))])
        self.assertRaises(tch2trt.InputError, engine.evaluate, rows(), torch.tensor([5, 1]))

    def test_transformer_encoder_gives_what_the_module_does_at_padded_positions(self):
        right = torch.arange(4) >= torch.tensor([[4], [2]])
        for options in [
            {},
            {"norm": nn.LayerNorm(8)},
            {"enable_nested_tensor": False},
            {"mask_check": False},
        ]:
            encoder = nn.TransformerEncoder(
                nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2, **options
            )
            model = Model(lambda s, x, padding: s.encoder(x, src_key_padding_mask=padding), encoder=encoder)
            masks = [right, torch.zeros_like(right), *([] if "mask_check" in options else [right.flip(1)])]
            with self.subTest(**options):
                self.check(
                    model, (torch.randn(2, 4, 8), masks[1]), [(torch.randn(2, 4, 8), x) for x in masks]
                )

    @unittest.skipUnless(hasattr(torch.export, "draft_export"), "needs a later PyTorch")
    def test_a_programs_assertion_about_a_branch_is_checked_by_the_engine(self):
        model = Model(lambda s, x: s.layer(x) if x.sum() > 0 else x * 2, layer=dense())
        engine = unbuilt(torch.export.draft_export(model, (torch.rand(2, 4),)))
        torch.testing.assert_close(engine.evaluate(x := torch.rand(2, 4)), model(x))
        with self.assertRaisesRegex(tch2trt.InputError, "requires"):
            engine.evaluate(-x)

    def test_resized_offsets_raise_no_false_alarm(self):
        model = Model(lambda s, ids, offsets: s.bag(ids, offsets), bag=nn.EmbeddingBag(50, 4))
        sample = torch.randint(50, (5,)), torch.tensor([0, 2, 2])
        feed = torch.randint(50, (12,)), torch.tensor([0, 0, 4, 4, 11, 12])
        self.check(model, sample, [feed], shapes=["1..32", "1..8"])
