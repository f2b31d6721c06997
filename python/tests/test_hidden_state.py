"""Whatever a call changes and a later call reads is state, or is refused by name."""

import collections
import dataclasses
import functools
import itertools
import types

import torch
import torch.nn.utils.prune
from support import Case, Model, dense, relative_error, rows, unbuilt
from torch import nn

import tch2trt

CALLS = 0


@dataclasses.dataclass(slots=True)
class Filter:
    level: torch.Tensor

    def __call__(self, x):
        self.level = 0.5 * self.level + x
        return self.level


def counted(self, x):
    global CALLS
    CALLS += 1
    return x * CALLS


def delayed(self, x):
    self.line.append(x)
    return self.line.pop(0)


class Carried(Case):
    def test_a_tensor_or_a_number_that_keeps_its_type_is_state_wherever_it_is(self):
        def in_a_deque(self, x):
            self.frames.append(x)
            return torch.stack(list(self.frames)).mean(0)

        def in_a_dict(self, x):
            self.memory["sum"] += x
            self.memory["count"] += 1
            return self.memory["sum"] / self.memory["count"]

        def along_attributes(self, x):
            y, self.e, self.d, self.c, self.b, self.a = self.e, self.d, self.c, self.b, self.a, x
            return y

        def in_a_closure():
            total = torch.zeros(2, 4)

            def add(self, x):
                nonlocal total
                total = total + x
                return total

            return add

        def replaced_buffer(self, x):
            self.inner.last, y = x, self.inner.last
            return y * 2

        zeros = torch.zeros(2, 4)
        for names, model in [
            (["smooth_level"], Model(lambda s, x: s.smooth(x), smooth=Filter(zeros))),
            (["frames_1", "frames_2"], Model(in_a_deque, frames=collections.deque([zeros] * 3, maxlen=3))),
            ([f"line_{at}" for at in range(9)], Model(delayed, line=[zeros] * 9)),
            (["memory_count", "memory_sum"], Model(in_a_dict, memory={"sum": zeros.clone(), "count": 0})),
            ([*"abcde"], Model(along_attributes, **dict.fromkeys("abcde", zeros))),
            (["total"], Model(in_a_closure())),
            (["CALLS"], Model(counted)),
            (["inner.last"], Model(replaced_buffer, inner=Model(None, {"last": zeros}))),
        ]:
            with self.subTest(names[0]):
                state = self.check(model, torch.zeros(2, 4)).get_state()
                self.assertLessEqual(set(names), set(state))

    def test_a_number_that_the_samples_leave_equal_is_still_found(self):
        def forward(self, x):
            y = x * self.rows
            self.rows = x.size(0)
            return y

        self.check(Model(forward, rows=2), feeds=[rows(3), rows(1), rows(4)], shapes=["1..4x4"])

    def test_a_number_is_followed_along_a_list(self):
        def forward(self, x):
            self.calls += 1
            self.line.append(self.calls)
            return x * self.line.pop(0)

        self.check(Model(forward, calls=0, line=[0] * 6))

    def test_a_tensor_with_two_names_is_one_state(self):
        total = torch.zeros(2, 4)
        model = Model(lambda s, x: s.tensors[0].add_(x) + s.total, {"total": total}, tensors=[total])
        self.assertEqual(list(self.check(model).get_state()), ["total"])

    def test_a_sum_keeps_its_precision_over_thousands_of_calls(self):
        model = Model(
            lambda s, x: s.h.copy_(s.h @ s.decay + x) * 1,
            {"h": torch.zeros(2, 4)},
            decay=torch.eye(4) * 0.999,
        )
        engine = unbuilt(model, torch.rand(2, 4), precision="bf16")
        for x in torch.rand(2000, 2, 4):
            got, expected = engine.evaluate(x), model(x)
        self.assertLess(relative_error(got, expected), 0.02)


class NotState(Case):
    def test_what_no_later_result_depends_on_is_left_out(self):
        def forward(self, x):
            self.statistics.setdefault("peaks", []).append(x.max())
            self.statistics["total"] = self.statistics.get("total", 0) + x.sum()
            self.is_warm = True
            self.last = x * 2
            self.table = self.table.to(x)
            if self.pool is None:
                self.pool = nn.AvgPool1d(1)
            return self.pool(self.last) + self.table

        model = Model(forward, statistics={}, is_warm=False, last=rows(), table=torch.arange(4.0), pool=None)
        self.assertEqual(self.check(model, feeds=[rows(1), rows(4)], shapes=["1..4x4"]).get_state(), {})

    def test_layers_that_recompute_their_weights_have_none(self):
        pruned = dense()
        torch.nn.utils.prune.l1_unstructured(pruned, "weight", 0.5)
        for layer in [
            pruned,
            nn.utils.spectral_norm(dense()),
            nn.utils.parametrizations.weight_norm(dense()),
            nn.GRU(4, 4),
        ]:
            with self.subTest(repr(layer)):
                self.assertEqual(self.check(layer.eval()).get_state(), {})


class Refused(Case):
    def test_what_no_buffer_can_hold_is_named_whatever_the_samples_are(self):
        def from_none(self, x):
            self.kept = x if self.kept is None else 0.9 * self.kept + 0.1 * x
            return self.kept

        def in_a_helper(self, x):
            self.cache.kept = torch.cat([self.cache.kept, x])
            return self.cache.kept.mean(0)

        def in_a_list(self, x):
            self.kept.append(x)
            return torch.stack(self.kept).mean(0)

        def much_later(self, x):
            self.kept.append(x)
            return x if len(self.kept) < 100 else self.kept[0]

        def toggled(self, x):
            self.kept = not self.kept
            return x if self.kept else -x

        def first_input(self, x):
            if not hasattr(self, "kept"):
                self.kept = x
            return x - self.kept

        def new_layer(self, x):
            if self.kept is None:
                self.kept = dense()
            return self.kept(x)

        def in_an_array(self, x):
            self.kept[0] += 1
            return x if self.kept[0] < 100 else -x

        def in_an_iterator(self, x):
            return x if next(self.kept) < 100 else -x

        for forward, attributes in [
            (from_none, {"kept": None}),
            (in_a_helper, {"cache": types.SimpleNamespace(kept=torch.zeros(0, 4))}),
            (in_a_list, {"kept": []}),
            (much_later, {"kept": collections.deque()}),
            (toggled, {"kept": False}),
            (first_input, {}),
            (new_layer, {"kept": None}),
            (in_an_array, {"kept": bytearray(1)}),
            (in_an_iterator, {"kept": itertools.count()}),
        ]:
            model = Model(forward, **attributes)
            for samples in [{"args": torch.zeros(2, 4)}, {"args": torch.ones(2, 4)}, {"shapes": ["2x4"]}]:
                with (
                    self.subTest(forward.__name__),
                    self.assertRaisesRegex(tch2trt.UnsupportedError, "kept`"),
                ):
                    tch2trt.convert(model, build=False, **samples)

    def test_a_cache_is_state_if_it_remembers_an_earlier_size(self):
        def growing(self, x):
            if self.table is None or len(self.table) < x.size(0):
                self.table = torch.arange(x.size(0))[:, None]
            return x + self.table[: x.size(0)]

        def stale(self, x):
            if self.table is None:
                self.table = torch.ones(x.size(0)).sum()
            return x * self.table

        self.check(Model(growing, table=None), feeds=[rows(1), rows(4), rows(2)], shapes=["1..4x4"])
        with self.assertRaisesRegex(tch2trt.UnsupportedError, "`table`"):
            unbuilt(Model(stale, table=None), rows(), shapes=["1..4x4"])

    def test_a_counter_that_python_branches_on_is_state(self):
        def forward(self, x):
            self.calls += 1
            return x if self.calls < 5 else -x

        self.check(Model(forward, calls=0))

    def test_state_that_only_a_size_of_one_has_is_named(self):
        def forward(self, x):
            if x.size(0) == 1:
                self.steps += 1
                return x * self.steps
            return x

        with self.assertRaisesRegex(tch2trt.UnsupportedError, "`steps` only for some sizes"):
            unbuilt(Model(forward, steps=0), rows(), shapes=["1..4x4"])

    def test_buffers_that_overlap_are_named(self):
        whole = torch.zeros(8)
        model = Model(lambda s, x: s.part.add_(x).sum() + s.whole.sum(), {"whole": whole, "part": whole[:4]})
        with self.assertRaisesRegex(tch2trt.UnsupportedError, "`whole`, `part` share"):
            unbuilt(model, torch.randn(4))

    def test_random_numbers_that_are_the_same_in_every_call_do_not_become_noise(self):
        def reseeded(self, x):
            torch.manual_seed(0)
            return x @ torch.randn(4, 4)

        def with_a_generator(self, x):
            return x @ torch.randn(4, 4, generator=torch.Generator().manual_seed(1))

        cached = functools.cache(lambda: torch.randn(4, 4))
        for forward, message in [
            (reseeded, "seed"),
            (with_a_generator, "seed"),
            (lambda s, x: x @ cached(), "cache"),
        ]:
            with self.subTest(message), self.assertRaisesRegex(tch2trt.UnsupportedError, message):
                unbuilt(Model(forward), rows())

    def test_a_sum_in_one_of_pythons_floats_that_float32_would_lose_is_named(self):
        def forward(self, x):
            self.phase += 1234.567
            return x * torch.as_tensor(self.phase, dtype=torch.float64).sin().float()

        with self.assertRaisesRegex(tch2trt.MismatchError, "`phase` in float64"):
            unbuilt(Model(forward, phase=0.0), rows())
