"""Ordinary Python that `torch.export` cannot capture: sizes as numbers, branches, loops and named devices."""

import math
import threading
from math import sqrt
from operator import methodcaller

import numpy
import torch
from support import Case, Model, Wrap, dense, rows, unbuilt
from torch import nn, rand, randn, tensor
from torch.nn import functional as F
from torch.testing import assert_close

import tch2trt

SIGNS = [rand(2, 4), -rand(2, 4)]


class Recording(Case):
    def at_lengths(self, model, least, greatest, sample=8, lengths=None):
        """The engine is built, and matches at every length of the last axis."""
        model = model if isinstance(model, nn.Module) else Wrap(model)
        engine = tch2trt.convert(model, randn(3, sample), shapes=[f"3x{least}..{greatest}"])
        for length in lengths or range(least, greatest + 1):
            x = randn(3, length)
            assert_close({length: engine.evaluate(x)}, {length: model(x)}, rtol=1e-4, atol=1e-4)
        return engine

    def on_feeds(self, model, *feeds, **options):
        model = model if isinstance(model, nn.Module) else Wrap(model)
        feeds = [feed if type(feed) is tuple else (feed,) for feed in feeds]
        engine = tch2trt.convert(model, feeds[0], **options)
        for feed in feeds:
            assert_close(engine.evaluate(*feed), model(*feed), rtol=1e-4, atol=1e-4)
        return engine


class Numbers(Recording):
    def test_a_size_stays_symbolic(self):
        functions = {
            "len": lambda x: x.sum(1) / len(x.t()),
            "int": lambda x: x[:, : int(x.shape[1] * 0.5) + 1],
            "float": lambda x: x * float(x.size(1)) ** -0.5,
            "math": lambda x: x * math.log(x.size(1) + 1) / sqrt(x.size(1)),
            "power of two": lambda x: F.pad(x, (0, 2 ** math.ceil(math.log2(len(x[0]))) - len(x[0]))),
            "round": lambda x: x[:, : max(1, round(len(x[0]) / 2))],
            "min": lambda x: x.topk(min(len(x[0]), 5)).values,
            "divmod": lambda x: x + sum(divmod(len(x[0]), 3)),
            "linspace": lambda x: x + torch.linspace(-1, 1, x.shape[1]),
            "tensor": lambda x: x.sum() + torch.tensor([x.shape, (len(x[0]), 2.5)]),
            "as_tensor": lambda x: x[:, : torch.as_tensor(len(x[0]) / 2).ceil().long()],
            "mixed division": lambda x: x * (0.5 / len(x[0])) + math.log(len(x[0])) / 3,
            "new_tensor": lambda x: x * x.new_tensor(x.shape[1]).log(),
            "isinstance": lambda x: x * len(x[0]) if isinstance(x.size(1), int) else x,
            "message": lambda x: (f"the length is {len(x[0])}", x / len(x[0]))[1],
            "numpy of a fixed size": lambda x: x * len(x[0]) / numpy.sqrt(x.relu().size(0)),
        }
        for name, function in functions.items():
            with self.subTest(name):
                self.at_lengths(function, 1, 20)

    def test_windows_by_the_strides_of_a_transposed_tensor(self):
        def pairs(x):
            columns = (x * 2).t()
            step, across = columns.stride()
            return columns.as_strided((len(columns) - 1, 2, 3), (step, step, across))

        self.at_lengths(pairs, 2, 40)

    def test_a_slice_that_takes_all_of_the_sample_is_kept(self):
        self.at_lengths(lambda x: x[:, :10] * len(x[0]), 1, 20)

    def test_a_recurrent_layer_takes_any_length(self):
        for layer in (nn.LSTM(4, 4, 2, bidirectional=True), nn.GRU(4, 4, batch_first=True)):
            self.on_feeds(
                layer.eval(), randn(8, 2, 4), randn(1, 5, 4), randn(30, 1, 4), shapes=["1..30x1..5x4"]
            )

    def test_a_plain_number_with_few_values_gets_a_path_for_each(self):
        self.at_lengths(lambda x: x * {2: 1.0, 3: 0.5, 4: 3.0}[x.size(1)], 2, 4, 3)
        self.at_lengths(lambda x: F.avg_pool1d(x, len(x[0])), 2, 5, 3)

    def test_one_with_many_is_refused_at_its_line(self):
        def forward(x):
            return x * numpy.sqrt(len(x[0]))

        line = forward.__code__.co_firstlineno + 1
        with self.assertRaisesRegex(
            tch2trt.ExportError, rf"test_recording.py:{line}: .*x.size\(1\), which is 8"
        ):
            unbuilt(Wrap(forward), randn(3, 8), shapes=["3x2..99"])

    def test_leaving_pytorch_is_refused_at_its_line(self):
        def forward(x):
            return torch.from_numpy(numpy.sort(x.numpy()))

        with self.assertRaisesRegex(tch2trt.ExportError, r"test_recording.py:\d+: it takes a tensor out of"):
            unbuilt(Wrap(forward), rows())

    def test_python_is_left_as_it_was_and_other_threads_see_no_difference(self):
        def forward(x):
            seen = []
            thread = threading.Thread(
                target=lambda: seen.append(len(rows(3)) + int(tensor(2.5)) + math.sqrt(4))
            )
            thread.start()
            thread.join()
            return x / len(x) * seen[0]

        before = set(globals()), math.sqrt
        engine = unbuilt(Wrap(forward), rows(), shapes=["1..4x4"])
        self.assertEqual((set(globals()), math.sqrt), before)
        assert_close(engine.evaluate(torch.ones(1, 4)), torch.full((1, 4), 7.0))


class Block(nn.Module):
    """It pads to whole windows only if it must, as a Swin transformer does."""

    def __init__(self, window):
        super().__init__()
        self.layer = nn.Linear(window, window)

    def forward(self, x):
        window = self.layer.in_features
        length = x.size(1)
        padded = False
        y = x
        if length % window:
            y = F.pad(x, (0, window - length % window))
            padded = True
        y = self.layer(y.view(3, -1, window)).flatten(1)
        if padded:
            y = y[:, :length]
        return x + y.tanh()


class BranchesOnSizes(Recording):
    def test_both_sides_are_kept(self):
        table = randn(3, 8)
        functions = {
            "threshold": lambda x: x[:, -6:] * 2 if x.size(1) > 6 else x + 1,
            "one": lambda x: x - x.mean(1, True) if x.size(1) > 1 else x,
            "three ways": lambda x: x.sin() if x.size(1) < 4 else x.cos() if x.size(1) < 12 else x.flip(1),
            "tuples": lambda x: x * 2 if (len(x[0]) % 2, len(x[0])) == (1, 7) else x,
            "membership": lambda x: x * 2 if len(x[0]) in [5, 9, 11] else x,
            "valid on one side": lambda x: x + table if x.size(1) == 8 else x * 2,
            "a view on one side": lambda x: x.view(3, -1, 2).sum(2) if x.size(1) % 2 == 0 else x,
            "a derived size of one": lambda x: x[:, 1:] - x[:, :-1] if x.size(1) > 1 else x,
        }
        for name, function in functions.items():
            for sample in (1, 8):
                with self.subTest(name, sample=sample):
                    self.at_lengths(function, 1, 20, sample)

    def test_the_sides_write_to_different_parts_of_one_tensor(self):
        def masked(x):
            start = 2 if len(x[0]) > 6 else 1
            mask = torch.zeros_like(x)
            mask[:, start:] = 1
            return x * mask

        self.at_lengths(masked, 3, 12)

    def test_many_branches_join(self):
        model = nn.Sequential(*(Block(window) for window in (2, 3, 4, 5, 7) * 3)).eval()
        self.assertEqual(self.at_lengths(model, 1, 40).manifest["requirements"], [])

    def test_the_weights_are_in_the_plan_once(self):
        engine = self.at_lengths(Block(2048).eval(), 2000, 4100, 2100, [2000, 2048, 2049, 4096])
        self.assertLess(engine.manifest["plan"]["bytes"], 1.2 * 2048 * 2048 * 4)

    def test_a_choice_that_only_python_remembers_is_kept_apart(self):
        def forward(x):
            scale = 2 if x.size(1) % 2 else 3
            return x * scale if x.size(1) > 12 else x

        self.at_lengths(forward, 2, 20)

    def test_an_assertion_becomes_a_requirement(self):
        def forward(x):
            assert len(x[0]) % 2 == 0, "an odd length"
            return x / len(x[0])

        engine = self.at_lengths(forward, 2, 20, lengths=[2, 12])
        self.assertRegex(engine.assumptions[0], r"test_recording.py:\d+ to pass \(an odd length\)")
        with self.assertRaisesRegex(tch2trt.InputError, "an odd length"):
            engine.evaluate(randn(3, 5))


class Values(Recording):
    def test_an_assertion_is_checked_by_the_engine(self):
        def forward(x):
            assert torch.isfinite(x).all(), "bad input"
            return x * 2 if x.sum() > 0 else x

        engine = self.on_feeds(forward, *SIGNS)
        with self.assertRaisesRegex(tch2trt.InputError, "bad input"):
            engine.evaluate(torch.full((2, 4), math.nan))

    def test_a_tensor_is_a_size(self):
        def positions(x):
            return torch.arange((x > 0).sum(1).max()) * len(x.tolist())

        self.on_feeds(positions, randn(2, 4), *SIGNS)

    def test_a_size_with_no_bound_gets_a_capacity_from_the_samples(self):
        def pooled(groups):
            return torch.zeros(int(groups.max()) + 1).index_add(0, groups, torch.ones(3))

        with self.assertLogs("tch2trt", "WARNING"):
            engine = self.on_feeds(pooled, tensor([0, 2, 2]), tensor([1, 0, 200]))
        with self.assertRaisesRegex(tch2trt.InputError, "exceeds the capacity of 256"):
            engine.evaluate(tensor([0, 1, 300]))

    def test_what_no_input_changes_is_folded(self):
        from torchvision.transforms import Normalize

        engine = self.on_feeds(Normalize([0.5, 0.4], [0.2, 0.3]), randn(2, 4, 4))
        self.assertEqual([output["name"] for output in engine.manifest["outputs"]], ["output"])

    def test_each_expert_runs_only_if_it_has_tokens(self):
        class Mixture(nn.Module):
            def __init__(self):
                super().__init__()
                self.gate = dense(4, 6)
                self.experts = nn.ModuleList(dense() for _ in range(6))

            def forward(self, x):
                choice = self.gate(x).argmax(1)
                out = torch.zeros_like(x)
                for index, expert in enumerate(self.experts):
                    mask = choice == index
                    if mask.any():
                        out[mask] = expert(x[mask])
                return x + out

        self.on_feeds(nn.Sequential(Mixture(), Mixture()).eval(), *(randn(5, 4) * 3 for _ in range(8)))

    def test_an_early_exit(self):
        def forward(self, x):
            for layer in self.layers:
                x = x + layer(x).abs()
                if x.mean() > 1.5:
                    return self.head(x)
            return self.head(x) * 0.5

        model = Model(forward, layers=nn.ModuleList(dense() for _ in range(5)), head=dense(4, 2))
        self.on_feeds(model, *(rows() * 0.1 + shift for shift in (0, 2, 1, 0.5, -1, -30)))

    def test_an_index_chooses_a_module(self):
        model = Model(
            lambda s, x: s.heads[int(x[0].argmax())](x), heads=nn.ModuleList(dense() for _ in range(4))
        )
        self.on_feeds(model, *(torch.eye(4).roll(shift, 0) for shift in range(4)))

    def test_a_side_that_the_samples_cannot_take(self):
        def forward(x):
            kept = x[x[:, 0] > 0]
            if not len(kept):
                return kept
            return kept[kept[:, 1].topk(3).indices] if len(kept) > 3 else kept - kept.max()

        few = torch.cat([rand(2, 4), -rand(6, 4)])
        self.on_feeds(forward, -rand(8, 4), few, rand(8, 4))

    def test_a_write_to_a_product_that_the_samples_do_not_make(self):
        def forward(x):
            if x.sum() > 0:
                return x
            scores = torch.einsum("ab,ac->bc", x, x)
            scores.t()[0] = 0
            return x @ scores

        self.on_feeds(forward, *SIGNS)

    def test_state_that_a_branch_changes(self):
        def forward(self, x):
            if x.sum() > 0:
                self.total += x
            return self.total * 2

        self.check(Model(forward, {"total": torch.zeros(2, 4)}), -rand(2, 4))

    def test_an_attribute_that_only_another_side_changes_is_refused(self):
        def forward(self, x):
            if x.sum() > 0:
                self.last = x
            return self.last + x

        with self.assertRaisesRegex(tch2trt.UnsupportedError, "`last` only for some values"):
            unbuilt(Model(forward, last=rows()), -rand(2, 4))

    def test_sides_with_different_results_are_refused(self):
        with self.assertRaisesRegex(tch2trt.UnsupportedError, r"the branch at test_recording.py:\d+ decides"):
            unbuilt(Wrap(lambda x: x if x.sum() > 0 else None), rand(2, 4))

    def test_a_small_integer_input_that_python_needs_is_checked(self):
        model = Model(lambda s, x, sizes: [part.sum(0) for part in x.split([*numpy.array(sizes)])])
        engine = self.on_feeds(model, (rows(5), tensor([2, 3])), (rows(5), tensor([2, 3])))
        self.assertIn("`inputs_1` to be [2, 3]", engine.assumptions[0])
        with self.assertRaisesRegex(tch2trt.InputError, r"to be \[2, 3\]"):
            engine.evaluate(rows(5), tensor([1, 4]))

    def test_the_number_of_recorded_calls_is_limited(self):
        def forward(x):
            code = 0
            for value in x:
                code = 2 * code + bool(value > 0)
            return x * code

        with self.assertRaisesRegex(
            tch2trt.LimitError, r"256 recorded calls; they part at test_recording.py"
        ):
            unbuilt(Wrap(forward), randn(12))


class Loops(Recording):
    def test_a_loop_over_a_size_stays_a_loop(self):
        def collected(x):
            state, states = torch.zeros(3), []
            for t in range(x.size(1)):
                state = 0.5 * state + x[:, t]
                states.append(state)
            return torch.stack(states, 1), state

        def from_none(x):
            state, states = None, []
            for column in x.t():
                state = column if state is None else state.tanh() + column
                states.append(state[:, None])
            return torch.cat([x, *states], 1)

        def written(x):
            out = torch.zeros_like(x)
            for t, column in enumerate(x.unbind(1)):
                out[:, t] = column * t if t else column
            return out

        def backwards(x):
            states = [torch.ones(3)]
            for t in reversed(range(len(x[0]))):
                states.append(states[-1] * 0.9 + x[:, t])
            return torch.stack(states[::-1], 1)

        def branching(x):
            total = x[:, 0]
            for t in range(1, x.size(1)):
                total = total + x[:, t] if x[0, t] > 0 else total * 0.5
            return total

        for function in (collected, from_none, written, backwards, branching):
            for sample in (1, 6):
                with self.subTest(function.__name__, sample=sample):
                    self.at_lengths(function, 1, 500, sample, [1, 2, 3, 7, 120])

    def test_a_loop_over_chunks_is_unrolled(self):
        def forward(x):
            return torch.cat([x[:, at : at + 4].softmax(1) for at in range(0, x.size(1), 4)], 1)

        self.at_lengths(forward, 1, 20)

    def test_a_counter_in_python_is_not_taken_for_a_constant(self):
        def forward(x):
            count, total = 0, 0
            for column in x.t():
                count, total = count + 1, total + column
            return total / count

        self.at_lengths(forward, 1, 10)

    def test_a_loop_on_values(self):
        def forward(x):
            while x.abs().max() > 1:
                x = x / 2
            return x

        self.on_feeds(forward, rows() * 10, rows() * 0.1, rows() * 1e4)

    def test_scan(self):
        from torch._higher_order_ops.scan import scan

        def step(state, x):
            return state * 0.5 + x, state * 0.25

        model = Wrap(lambda x: scan(step, torch.zeros(4), x))
        self.on_feeds(model, rows(6), rows(2), rows(19), shapes=["2..20x4"])


class Devices(Case):
    def test_a_model_that_names_a_gpu(self):
        def forward(self, x):
            x = x.to(self.device).cuda() + torch.arange(4, device="cuda:0")
            torch.cuda.synchronize()
            return self.layer(x.type(torch.cuda.FloatTensor)) / len(x)

        model = Model(forward, device=torch.device("cuda"), layer=dense())
        x = rows(3)
        for shapes in (None, ["1..4x4"]):
            assert_close(unbuilt(model, x, shapes=shapes).evaluate(x), model.layer(x + torch.arange(4)) / 3)


class Sampling(Case):
    def test_multinomial_draws_by_the_weights(self):
        weights = tensor([0.0, 1.0, 3.0, 4.0]).repeat(4000, 1)
        for count, replacement in [(1, False), (3, False), (5, True)]:
            engine = tch2trt.convert(Wrap(methodcaller("multinomial", count, replacement)), weights)
            drawn = engine.evaluate(weights)
            self.assertEqual(drawn.shape, (4000, count))
            assert_close(drawn[:, 0].bincount() / 4000, weights[0] / 8, atol=0.03, rtol=0)
            self.assertEqual(bool((drawn.sort().values.diff() == 0).any()), replacement)
