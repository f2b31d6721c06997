"""A live module converts as the user's own call computes, and is left as it was."""

import contextlib
import copy
import functools
import gc
import io
import queue
import sys
import threading
import warnings
import weakref

import torch
from support import Case, Model, dense, rows, unbuilt
from torch import Tensor, nn
from torch.testing import assert_close

import tch2trt

FEATURES = {}


def keep_feature(module, inputs, output):
    FEATURES["early"] = output


def scaled(module, inputs: tuple[Tensor]) -> tuple[Tensor]:
    return (inputs[0] / 255,)


def shifted(module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    return output + inputs[0]


class Twice(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x * 2


def stack():
    return nn.Sequential(dense(), nn.ReLU(), dense()).eval()


class Hooks(Case):
    def test_those_of_the_outermost_module_count_whatever_it_is(self):
        in_place = stack()
        in_place.compile(backend="eager")
        for model in [
            stack(),
            in_place,
            nn.DataParallel(stack()).eval(),
            torch.compile(stack(), backend="eager"),
            torch.compile(nn.DataParallel(stack()).eval(), backend="eager"),
            torch.fx.symbolic_trace(stack()).eval(),
            torch.export.export(stack(), (rows(),)).module(),
        ]:
            with self.subTest(type(model).__name__):
                model.register_forward_pre_hook(scaled)
                model.register_forward_hook(shifted)
                self.check(model, rows() * 255)

    def test_a_wrapper_is_no_part_of_a_modules_path(self):
        counting = Model(lambda s, x: s.layer(x) + s.calls.add_(1), {"calls": torch.zeros(())}, layer=dense())
        engine = self.check(nn.DataParallel(counting).eval())
        self.assertEqual(list(engine.get_state()), ["calls"])
        unbuilt(nn.DataParallel(stack()).eval(), rows(), precision="fp16", keep_fp32="2")

    def test_a_hook_or_a_call_may_change_the_arguments(self):
        model = Model(lambda s, x: x * 2)
        model.forward = lambda a, b: a - 2 * b
        model.register_forward_pre_hook(lambda _, inputs: inputs[0].chunk(2))
        self.check(model)
        own_call = type("Own", (Twice,), {"__call__": lambda s, x: nn.Module.__call__(s, x) + 1})
        self.check(own_call().eval())

    def test_hooks_may_pass_values_through_any_object(self):
        def through_self(model):
            model.features = {}
            model.body[0].register_forward_hook(lambda _, __, y: model.features.update(early=y))
            return lambda s: s.features["early"]

        def by_module(model):
            model.features = {}
            model.body[0].register_forward_hook(
                functools.partial(lambda s, m, _, y: s.features.update({m: y}), model)
            )
            return lambda s: s.features[s.body[0]]

        def through_a_closure(model):
            features = []
            model.body[0].register_forward_hook(lambda _, __, y: features.append(y))
            return lambda s: features.pop()

        def through_a_global(model):
            model.body[0].register_forward_hook(keep_feature)
            return lambda s: FEATURES["early"]

        def through_a_proxy(model):
            proxy = weakref.proxy(model)
            model.body[0].register_forward_hook(lambda _, __, y: setattr(proxy, "early", y))
            return lambda s: s.early

        for attach in [through_self, by_module, through_a_closure, through_a_global, through_a_proxy]:
            for is_used in (False, True):
                with self.subTest(attach.__name__, is_used=is_used):
                    model = Model(lambda s, x: s.body(x) + s.feature(s), body=stack())
                    model.feature = attach(model)
                    if is_used:
                        model(rows())
                    self.check(model, feeds=[rows(1), rows(3), rows(2)], shapes=["1..4x4"])

    def test_compiled_hooks_of_torchscript_count_and_those_in_python_are_refused(self):
        model = Twice().eval()
        model.register_forward_pre_hook(scaled)
        model.register_forward_hook(shifted)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            script = torch.jit.script(model)
            trace = torch.jit.trace(dense(), rows())
        self.check(script)
        trace.register_forward_pre_hook(scaled)
        with self.assertRaisesRegex(tch2trt.ModelError, "hook in Python"):
            unbuilt(trace, rows())


class LeftAsItWas(Case):
    def test_a_closure_over_a_training_model_sees_evaluation_mode_and_changes_nothing(self):
        model = nn.Sequential(dense(), nn.BatchNorm1d(4), nn.Dropout()).train()
        model[0].eval()
        inner = model.forward
        model.forward = lambda x: inner(x) * (0.5 if model.training else 2)
        before = copy.deepcopy(model.state_dict())
        x = rows(8) + 5
        engine = unbuilt(model, x)
        assert_close(model.state_dict(), before, rtol=0, atol=0)
        self.assertEqual([module.training for module in model.modules()], [True, False, True, True])
        assert_close(engine.evaluate(x), model.eval()(x))

    def test_caches_logs_arguments_and_random_numbers_are_untouched(self):
        grid = functools.lru_cache(lambda size: torch.arange(size).float())

        def forward(self, x):
            self.log.append(x.shape)
            self.pending.put(x)
            self.counts["calls"] += 1
            self.seen = x.relu_()
            return x + grid(x.size(1)) + 0 * torch.randn(4)

        model = Model(forward, log=[], pending=queue.Queue(), counts={"calls": 0})
        model.register_forward_hook(lambda *_: once.remove())
        once = model.register_forward_hook(lambda *_: None)
        x = rows()
        before = x.clone(), torch.get_rng_state(), dict(vars(model)), len(model._forward_hooks)
        unbuilt(model, x)
        assert_close((x, torch.get_rng_state()), before[:2], rtol=0, atol=0)
        self.assertEqual([id(value) for value in vars(model).values()], [*map(id, before[2].values())])
        self.assertEqual((model.log, model.pending.qsize(), model.counts), ([], 0, {"calls": 0}))
        self.assertEqual((grid.cache_info().currsize, len(model._forward_hooks)), (0, before[3]))

    def test_so_is_a_model_that_is_refused(self):
        def forward(self, x):
            self.layer.weight.data.mul_(2)
            self.history.append(x)
            return self.layer(torch.cat(self.history))

        model = Model(forward, layer=dense(), history=[])
        weight = model.layer.weight
        before = weight.clone(), weight._version
        self.assertRaises(tch2trt.UnsupportedError, unbuilt, model, rows())
        self.assertIs(model.layer.weight, weight)
        assert_close((weight, weight._version), before, rtol=0, atol=0)
        self.assertEqual(model.history, [])

    def test_so_is_the_garbage_collector_even_after_a_refusal(self):
        self.addCleanup(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(900, 11, 12)
        before = gc.get_threshold()
        unbuilt(dense(), rows())
        self.assertRaises(tch2trt.ModelError, unbuilt, dense(), torch.randn(2, 5))
        self.assertEqual(gc.get_threshold(), before)

    def test_no_later_change_of_a_tensor_reaches_the_engine(self):
        for precision in ("fp32", "fp16"):
            with torch.inference_mode():
                model = Model(
                    lambda s, x: s.layer(x) * s.gain + s.table[0],
                    {"gain": rows()},
                    layer=dense(),
                    table=[rows()],
                )
            engine = unbuilt(model, x := rows(), precision=precision, keep_fp32="layer")
            before = engine.evaluate(x)
            with torch.inference_mode():
                for tensor in [*model.parameters(), model.gain, *model.table]:
                    tensor.zero_()
            assert_close(engine.evaluate(x), before, rtol=0, atol=0)


class Threads(Case):
    def together(self, *jobs):
        errors = []

        def run(job):
            try:
                with torch.no_grad():
                    job()
            except Exception as error:
                errors.append(error)

        threads = [threading.Thread(target=run, args=[job]) for job in jobs]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        self.assertEqual(errors, [])

    def test_several_convert_at_once_even_the_same_model(self):
        def job(model):
            for _ in range(3):
                self.check(model, shapes=["1..4x4"])

        shared = nn.Sequential(stack(), nn.BatchNorm1d(4), stack()).eval()
        self.together(*(functools.partial(job, model) for model in (stack(), stack(), shared, shared)))

    def test_the_others_keep_their_stderr_and_their_warnings(self):
        finished = threading.Event()
        sent = []

        def chatter():
            while not finished.wait(0.005):
                print("@", file=sys.stderr)
                warnings.warn("@", stacklevel=1)
                sent.append(None)

        def convert():
            try:
                unbuilt(nn.Sequential(*(stack() for _ in range(15))).eval(), rows())
            finally:
                finished.set()

        with (
            contextlib.redirect_stderr(io.StringIO()) as printed,
            warnings.catch_warnings(record=True) as warned,
        ):
            warnings.simplefilter("always")
            self.together(chatter, convert)
        self.assertEqual(printed.getvalue().count("@"), len(sent))
        self.assertEqual(sum(str(each.message) == "@" for each in warned), len(sent))

    def test_a_failed_export_prints_no_graph(self):
        with contextlib.redirect_stderr(io.StringIO()) as printed:
            unbuilt(Model(lambda s, x: x if x.sum() > 0 else -x), rows())
        self.assertNotIn("def forward", printed.getvalue())
