"""The backend of `torch.compile`, and its cache."""

import contextlib
import copy
import logging
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import torch
from torch import nn
from torch.testing import assert_close

import tch2trt
from tch2trt._integrations.backend import backend


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)
        self.norm = nn.BatchNorm1d(4)
        self.eval()

    def forward(self, x):
        return self.norm(self.linear(x)).tanh()


#: PyTorch 2.6 folds a float into the first graph, so the backend first sees the second value.
FOLDED = int(torch.__version__ < (2, 7))


class Case(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        torch.compiler.reset()
        self.x = torch.randn(3, 4)
        stack = contextlib.ExitStack()
        self.addCleanup(stack.close)
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(mock.patch.dict(os.environ, TCH2TRT_CACHE_DIR=str(self.folder)))
        stack.enter_context(torch.no_grad())
        self.logs = stack.enter_context(self.assertLogs("tch2trt", logging.INFO)).output
        logging.getLogger("tch2trt").info("the test starts")

    def count(self, words):
        return sum(words in line for line in self.logs)


class BackendTest(Case):
    def compile(self, model, dynamic=None, **options):
        options = {"evaluate": True, "build": False} | options
        return torch.compile(model, backend=backend, dynamic=dynamic, options=options)

    def agree(self, model, calls, conversions, **options):
        """The results and the arguments afterwards are PyTorch's, with this many conversions."""
        compiled = self.compile(model, **options)
        for args in calls:
            own = copy.deepcopy(args)
            assert_close(compiled(*args), model(*own), check_stride=True)
            assert_close(args, own)
        self.assertEqual(self.count("exporting the model"), conversions, self.logs)

    def test_a_change_of_weights_shows(self):
        model = Net()
        compiled = self.compile(model)
        changes = [
            lambda: None,
            lambda: model.linear.weight.mul_(2),
            lambda: model.linear.weight.data.add_(1),
            lambda: model.norm.running_mean.add_(1),
            lambda: model.load_state_dict(Net().state_dict()),
            lambda: model.load_state_dict(Net().state_dict(), assign=True),
        ]
        for change in changes:
            change()
            for _ in range(2):
                assert_close(compiled(self.x), model(self.x))
        self.assertEqual(self.count("exporting the model"), len(changes))

    def test_frozen_weights_go_by_their_versions(self):
        model = Net()
        compiled = self.compile(model, frozen_weights=True)
        compiled(self.x)
        model.linear.weight.mul_(2)
        assert_close(compiled(self.x), model(self.x))

    def test_each_instance_has_its_own_engine(self):
        models = [Net(), Net()]
        for model in models * 2:
            assert_close(self.compile(model)(self.x), model(self.x))
        self.assertEqual(self.count("exporting the model"), 2)

    def test_state_is_kept_without_an_engine_for_each_step(self):
        class Stateful(nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("total", torch.zeros(4))
                self.last = torch.zeros(4)

            def forward(self, x):
                self.total += x.sum(0)
                self.last = self.last * 0.5 + self.total
                return x + self.last

        model = Stateful()
        compiled = self.compile(Stateful())
        for _ in range(6):
            assert_close(compiled(self.x), model(self.x))
        assert_close(compiled.total, model.total)
        self.assertEqual(self.count("exporting the model"), 3)

    def test_sizes_become_dynamic_and_outgrow_their_range(self):
        self.agree(Net(), [(torch.randn(size, 4),) for size in (3, 5, 2, 16, 17, 60, 4)], conversions=3)

    def test_marked_bounds_are_the_range(self):
        calls = [(torch.randn(size, 4),) for size in (5, 3, 300)]
        torch._dynamo.mark_dynamic(calls[0][0], 0, min=3, max=300)
        self.agree(Net(), calls, conversions=1)

    def test_a_range_starts_where_the_model_is_valid(self):
        model = nn.Sequential(nn.Conv2d(3, 2, 5), nn.MaxPool2d(2), nn.Conv2d(2, 2, 3)).eval()
        calls = [(torch.randn(shape),) for shape in [(2, 3, 20, 24), (5, 3, 14, 40)]]
        self.agree(model, calls, conversions=1, dynamic=True)

    def test_numbers_go_in_and_out(self):
        def function(x, step, scale):
            y = x.repeat(2, 1) * scale + step
            return y, y.size(0) + step, x.size(0) / 2

        calls = [(torch.randn(size, 4), step, 0.5) for size, step in [(3, 5), (6, 7), (2, 9)]]
        self.agree(function, [*calls, (self.x, -3, 0.5), (self.x, 5, 0.25)], conversions=3, dynamic=True)

    def test_a_float_that_changes_becomes_an_input(self):
        def function(x, t, steady):
            y = (x * (1 - t) ** 0.5 + t / x.size(0)).clamp(min=-t, max=2) / steady
            y *= t
            t /= 2
            y = torch.where(x > t, y, t).masked_fill(x < -1, t) + (x > 0) * t
            return t - y + torch.full((4,), t) + torch.tensor([t]), t * 2

        calls = [(torch.randn(size, 4), t, 3.0) for size, t in [(3, 0.5), (4, 0.25), (5, 0.125), (2, 0.7)]]
        self.agree(function, calls, conversions=2 + FOLDED, dynamic=True)

    def test_a_factor_that_changes_becomes_an_input(self):
        def function(x, t):
            y = torch.add(x, x.cos(), alpha=t).sub(2, alpha=-t).addcmul(x, x.sin(), value=t)
            y.addcdiv_(x, x.exp(), value=1 - t).add_(x, alpha=t)
            nn.functional.leaky_relu(y, t, inplace=True)
            return y, nn.functional.leaky_relu(x, negative_slope=t), nn.functional.elu(x * 100, t)

        calls = [(self.x, t) for t in (0.5, 0.25, -0.125, 3.0, 0.7)]
        self.agree(function, calls, conversions=2 + FOLDED, dynamic=True)

    def test_the_float_of_an_activation_becomes_an_input(self):
        def function(x, t):
            f = nn.functional
            smooth = f.softplus(x * 100, t), f.softplus(x, threshold=t), f.celu(x * 100, t), f.celu(x, -t)
            cut = f.hardtanh(x, max_val=t), f.threshold(x, t, -t), f.softshrink(x, t), f.hardshrink(x, t)
            f.hardtanh(x, -t, t, inplace=True)
            f.threshold(x, t / 2, 3, inplace=True)
            return *smooth, *cut

        calls = [(torch.cat([self.x, torch.tensor([[t, -t, t / 2, 0]])]), t) for t in (0.5, 0.25, 0.1, 1.7)]
        self.agree(function, calls, conversions=2 + FOLDED, dynamic=True)

    def test_a_divisor_that_changes_becomes_an_input(self):
        def function(x, t):
            rounded = x % -t, x // t, t // x, x.fmod(t), x.div(t, rounding_mode="trunc")
            y = x.true_divide(other=t)
            y %= t
            t %= x
            return *rounded, y, t

        calls = [(self.x, t) for t in (0.5, 0.25, 0.1, 1.7)]
        self.agree(function, calls, conversions=2 + FOLDED, dynamic=True)

    def test_a_divisor_of_a_half_tensor_stays_a_constant(self):
        calls = [(torch.tensor([t, 1.0]).half(), t) for t in (0.5, 0.25, 0.1, 0.3)]
        self.agree(lambda x, t: x % t, calls, conversions=4, dynamic=True)

    def test_a_float_that_is_assigned_becomes_an_input(self):
        def function(x, t):
            y = x.half()
            y[:, 1::2] = t
            y[0][0] = 1 - t
            x[torch.greater(x, t)] = -t
            return y

        calls = [(self.x.clone(), t) for t in (0.5, 0.25, 0.1, 0.7)]
        self.agree(function, calls, conversions=2 + FOLDED, dynamic=True)

    def test_the_scale_of_elu_is_not_lost(self):
        calls = [(self.x, t) for t in (0.5, 0.25, 0.1)]
        self.agree(lambda x, t: nn.functional.elu_(x + 0, t, 2.0), calls, conversions=3, dynamic=True)

    def test_a_float_is_not_rounded_to_the_type_of_a_tensor(self):
        calls = [(self.x.half() / 100, t) for t in (1e5, 2e5, 3e5)]
        self.agree(lambda x, t: (x * t, x.sum() * t), calls, conversions=2 + FOLDED, dynamic=True)

    def test_a_float_that_an_operator_must_know_stays_a_constant(self):
        def function(x, order, t):
            return (x * order).norm(order) + t

        numbers = [(1.5, 0.5), (1.5, 0.6), (1.5, 0.7), (2.5, 0.8), (2.5, 0.9)]
        compiled = self.compile(function, dynamic=True)
        for order, t in numbers:
            assert_close(compiled(self.x, order, t), function(self.x, order, t))
        self.assertLess(self.count("exporting the model"), len(numbers) + FOLDED)

    def test_a_float_that_fp16_cannot_hold_stays_a_constant(self):
        compiled = self.compile(lambda x, t: (x @ x.t()) * t, dynamic=True, precision="fp16")
        for t in (0.5, 0.25, 2.0, 1e-9, 1e6):
            assert_close(compiled(self.x, t) / t, self.x @ self.x.t(), atol=0.02, rtol=0.02)
        self.assertEqual(self.count("exporting the model"), 4 + FOLDED)

    def test_graph_breaks_and_graphs_with_no_work(self):
        def function(x):
            x = x[1:]
            torch._dynamo.graph_break()
            offset = torch.arange(4) * 2
            torch._dynamo.graph_break()
            y = x + offset
            return y.cos() if y.sum() > 0 else y.sin()

        self.agree(function, [(self.x,)], conversions=2)

    def test_writes_reach_the_arguments(self):
        def function(x, y):
            x[0] = y.relu_()[1]
            x.data.mul_(2)
            return x + y

        for mode in (torch.no_grad, torch.inference_mode):
            with mode():
                x = torch.randn(4, 3).t()
                own = [x.clone(), self.x.clone()]
                given = [x, self.x.clone()]
                assert_close(self.compile(function)(*given), function(*own))
                assert_close(given, own)

    def test_a_write_to_shared_memory_is_refused(self):
        with self.assertRaisesRegex(tch2trt.InputError, "shares memory"):
            self.compile(lambda x, y: x.add_(1) * y)(self.x[1:], self.x[:2])

    def test_results_alias_as_in_pytorch(self):
        def function(x):
            y = x.t() * 2
            return x[1:, 1], y, y[1], x.clone(), (x + 1).expand(2, -1, -1)

        for size in (3, 5):
            x = torch.randn(size + 1, 4)[1:]
            own = x.clone()
            results = [self.compile(function, dynamic=True)(x), function(own)]
            for part, y, _, clone, _ in results:
                part.add_(1)
                y.add_(2)
                clone.add_(3)
            assert_close(*results, check_stride=True)
            assert_close(x, own)

    def test_grad_mode_infers_but_does_not_train(self):
        model = Net()
        with torch.enable_grad():
            y = self.compile(model)(self.x)
            assert_close(y, model(self.x))
            self.assertRaisesRegex(tch2trt.Error, "no gradients", y.relu_().sum().backward)
            self.assertRaises(tch2trt.Error, self.compile(Net().train()), self.x)

    def test_autocast(self):
        model = nn.Linear(4, 4)
        with torch.autocast("cpu", torch.bfloat16):
            assert_close(self.compile(model)(self.x), model(self.x), atol=0.02, rtol=0.02)

        def function(x):
            with torch.autocast("cpu", torch.bfloat16):
                y = model(x)
            return y, y.float() @ x.t()

        assert_close(self.compile(function)(self.x), function(self.x), atol=0.02, rtol=0.02)

    def test_an_unsupported_operator_is_reported_with_its_place(self):
        class Eigenvalues(nn.Module):
            def forward(self, x):
                return torch.linalg.eigvalsh(x.t() @ x)

        with self.assertRaises(tch2trt.UnsupportedError) as caught:
            self.compile(nn.Sequential(nn.ReLU(), Eigenvalues()))(self.x)
        [operator] = caught.exception.operators
        self.assertIn("eig", operator.name)
        self.assertEqual(operator.module, "1")
        self.assertIn("test_backend.py", operator.source)

    def test_a_wrong_option_is_named(self):
        for name, value in {"evalute": True, "shapes": ["3x4"], "precision": "fp4"}.items():
            with self.subTest(name), self.assertRaisesRegex(Exception, f"InputError.*({name}|{value})"):
                self.compile(Net(), **{name: value})(self.x)


class CacheTest(Case):
    def run_anew(self, model, **options):
        """Returns how many engines a new compilation builds."""
        torch.compiler.reset()
        before = self.count("building the engine")
        result = torch.compile(model, backend=backend, options={"evaluate": True} | options)(self.x)
        assert_close(result, model(self.x), atol=0.01, rtol=0.01)
        return self.count("building the engine") - before

    def test_the_key_has_the_graph_the_weights_and_the_options(self):
        model = Net()
        self.assertEqual(self.run_anew(model), 1)
        self.assertEqual(self.run_anew(copy.deepcopy(model), progress=False), 0)
        self.assertEqual((self.count("cache miss"), self.count("cache hit")), (1, 1))
        self.assertEqual(self.run_anew(model, precision="fp16"), 1)
        model.norm.eps = 0.5
        self.assertEqual(self.run_anew(model), 1)
        model.linear.bias.data[0] += 1
        self.assertEqual(self.run_anew(model), 1)
        self.assertEqual(len(list(self.folder.iterdir())), 4)

    def test_the_key_has_the_decompositions(self):
        @torch.library.custom_op("backend_test::double", mutates_args=())
        def double(x: torch.Tensor) -> torch.Tensor:
            return x * 2

        def model(x):
            return double(x.sin()).cos()

        double.register_fake(torch.empty_like)
        self.assertEqual([self.run_anew(model, fallback=True) > 0 for _ in range(2)], [True, False])
        for function in (lambda x: x + x, lambda x: x * 2):
            tch2trt.decomposition("backend_test::double")(function)
            self.assertEqual([self.run_anew(model) for _ in range(2)], [1, 0])

    def test_the_key_does_not_have_a_float_that_varies(self):
        for numbers in [(0.5, 0.25, 0.1), (0.5, 0.3, 0.2)]:
            torch.compiler.reset()
            options = {"evaluate": True}
            compiled = torch.compile(lambda x, t: x * (1 - t), backend=backend, dynamic=True, options=options)
            for t in numbers:
                assert_close(compiled(self.x, t), self.x * (1 - t))
        self.assertEqual(self.count("building the engine"), 2 + 2 * FOLDED)

    def test_the_entry_that_was_used_longest_ago_makes_room(self):
        first, second, third = Net(), Net(), Net()
        self.run_anew(first)
        [entry] = self.folder.iterdir()
        room = entry.stat().st_size * 5 // 2
        foreign = self.folder / "notes.zip"
        foreign.write_bytes(bytes(room))
        abandoned = entry.with_suffix(f".{'0' * 32}.partial")
        abandoned.touch()
        os.utime(abandoned, (0, 0))
        builds = [self.run_anew(model, cache_bytes=room) for model in (second, first, third, first, second)]
        self.assertEqual(builds, [1, 0, 1, 0, 1])
        self.assertEqual(
            (foreign.exists(), abandoned.exists(), len(list(self.folder.iterdir()))), (True, False, 3)
        )

    def test_an_engine_that_exceeds_the_bound_evicts_nothing(self):
        self.run_anew(Net())
        with mock.patch.dict(os.environ, TCH2TRT_CACHE_BYTES="1000"):
            self.run_anew(Net())
        self.assertEqual((self.count("`cache_bytes` is 1000"), len(list(self.folder.iterdir()))), (1, 1))
        with self.assertRaisesRegex(Exception, "`cache_bytes` cannot be '1G': expected a number of bytes"):
            self.run_anew(Net(), cache_bytes="1G")

    def test_a_damaged_entry_is_built_again(self):
        model = Net()
        self.run_anew(model)
        [entry] = self.folder.iterdir()
        whole = entry.read_bytes()
        for damaged in (b"", whole[:200] + bytes([whole[200] ^ 1]) + whole[201:]):
            entry.write_bytes(damaged)
            self.assertEqual(self.run_anew(model), 1)
        self.assertEqual(self.run_anew(model), 0)

    def test_a_folder_that_cannot_be_written_is_a_warning(self):
        (self.folder / "file").touch()
        self.run_anew(Net(), cache_dir=self.folder / "file" / "cache")
        self.assertEqual(self.count("WARNING:tch2trt:the engine cannot be cached"), 1)

    @unittest.skipIf(torch.cuda.is_available(), "there is a GPU")
    def test_another_process_finds_the_engine_and_needs_a_gpu_to_run_it(self):
        script = """if True:
            import logging, torch, tch2trt._integrations.backend
            logging.basicConfig()
            logging.getLogger("tch2trt").setLevel(logging.INFO)
            torch.manual_seed(0)
            model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.GELU())
            backend = tch2trt._integrations.backend.backend
            torch.compile(model, backend=backend, dynamic=True)(torch.randn(3, 4))
        """
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 4), nn.GELU())
        self.assertRaises(tch2trt.NoGpuError, torch.compile(model, backend=backend, dynamic=True), self.x)
        printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
        self.assertIn("cache hit", printed)
        self.assertIn("NoGpuError", printed)
        self.assertNotIn("exporting", printed)
