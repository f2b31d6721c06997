"""From a graph that does not convert to an engine in several parts."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Node

from .. import _native
from .._base.errors import InputError, MismatchError, UnsupportedError
from .._base.logs import Progress, held_logs, logger
from .._capture.editing import aliases, graphs, partition, routines, sizes
from .._capture.editing.graphs import Model
from .._engine.parts import Calling
from .._engine.whole import Gate, Step, Whole, Wiring
from .._host import trees
from .._host.calls import Rules
from .._host.program import Program
from .._options import Settings
from . import jobs
from .jobs import Job
from .trial import Networks, Trial, same_random_numbers

#: The options that are about one network or one plan.
_FOR_ONE_PART = [
    "input_names",
    "output_names",
    "dump_network",
    "report",
    "per_module",
    "stats",
    "runtime_cache",
]
#: The parts' errors add up, so each is held to these shares of the limit in turn, until the whole meets it.
_SHARES_OF_THE_LIMIT = [1, 1 / 4, 1 / 32]
_NUMBER_TYPES = {torch.SymInt: torch.int64, torch.SymFloat: torch.float32, torch.SymBool: torch.bool}


@dataclass
class _Unit:
    """A TensorRT part, as the compiler takes it."""

    model: Model
    samples: list[Any]
    settings: Settings

    def source(self) -> Program:
        inputs = [node for node in graphs.placeholders(self.model.module) if graphs.WEIGHT not in node.meta]

        def declare_sizes(graph: dict[str, Any]) -> None:
            symbols: dict[Any, str] = {}
            for node, sample in zip(inputs, self.samples):
                declared = graph["tensor_values"][node.name]["sizes"]
                for axis, formula in enumerate(sizes.formulas(node)):
                    if not formula.is_Integer:
                        symbol = symbols.setdefault(formula, f"s{len(symbols)}")
                        # A symbol is taken to be at least 2, and this size may be anything that its
                        # range says.
                        text = f"Add(Symbol('{symbol}', positive=True, integer=True), Integer(-2))"
                        declared[axis] = {
                            "as_expr": {"expr_str": text, "hint": {"as_int": sample.size(axis)}}
                        }

        return self.model.source(declare_sizes)


def split(model: Model, faults: set[Node], job: Job, settings: Settings, progress: Progress) -> Whole:
    """Leaves `faults`, and whatever else needs it, to PyTorch. The rest is verified and built."""
    for option in _FOR_ONE_PART:
        if settings.has(option):
            raise InputError(
                f"`{option}` is for an engine in one part, and this model needs PyTorch for some"
            )
    progress("dividing the model into parts")
    module = model.module
    writes = _prepare(module)
    guards = _take_guards(model)
    faults = {node for node in module.graph.nodes if not faults.isdisjoint(graphs.within(node))}
    # PyTorch then draws all the random numbers, in the model's own order, so the whole can be verified.
    faults |= {node for node in module.graph.nodes if partition.is_random(node)}

    gate = Gate(guards, job.samples, settings)
    ranges = sizes.Ranges(_arguments(module), gate.network.ranges)
    while True:
        with held_logs() as warnings:
            plan = _Plan(model, partition.cut(module, faults, ranges), ranges, writes, settings)
            more = plan.compile(gate.network.samples())
        if not more:
            break
        faults |= more

    if settings.verify:
        progress("comparing with PyTorch")
    networks: Networks = plan.exact
    is_reduced = settings.native.precision != "fp32" or settings.has("keep_fp32")
    for share in _SHARES_OF_THE_LIMIT if is_reduced else [None]:
        if share is not None:
            with held_logs() as warnings:
                networks = _reduced(plan, settings, share)
        try:
            trial = Trial(gate, plan.wiring, plan.parts, plan.exact, networks)
            is_distinct, error = (
                trial.verify(guards, job.samples, settings) if settings.verify else (False, None)
            )
            if is_distinct:
                rules = dataclasses.replace(guards.rules or Rules([], [], []), distinct=True)
                gate = Gate(dataclasses.replace(guards, rules=rules), job.samples, settings)
            break
        except MismatchError:
            if share in (None, _SHARES_OF_THE_LIMIT[-1]):
                raise
    for warning in dict.fromkeys(warnings):
        logger.warning("%s", warning)

    parts = list(plan.parts)
    for at, network in networks.items():
        parts[at] = jobs.build(network, Calling(), settings, progress)
        parts[at].operators = routines.part_of(plan.units[at].model.module).operators
    logger.warning(
        "the engine runs in %d part%s: %s", len(parts), "s"[: len(parts) - 1], ", ".join(map(repr, parts))
    )
    assumptions = [line for network in [gate.network, *networks.values()] for line in network.assumptions]
    return Whole(gate, plan.wiring, parts, job.calling, list(dict.fromkeys(assumptions)), error)


class _Plan:
    """One way to cut the model, with the TensorRT parts compiled in its own types."""

    def __init__(
        self,
        model: Model,
        cuts: list[partition.Cut],
        ranges: sizes.Ranges,
        writes: list[str],
        settings: Settings,
    ) -> None:
        """`writes` are the inputs whose new values follow the result among the graph's outputs."""
        self._model = model
        self._cuts = cuts
        self._ranges = ranges
        self._settings = settings
        self._graphs = [graphs.extract(cut.inputs, cut.calls, tuple(cut.outputs)) for cut in cuts]
        #: `None` stands for each TensorRT part.
        self.parts: list[Any] = [
            routines.part_of(module) if cut.in_pytorch else None
            for cut, (module, _) in zip(cuts, self._graphs)
        ]
        self.units: dict[int, _Unit] = {}
        self.exact: dict[int, _native.Compiled] = {}
        arguments = _arguments(model.module)
        outputs = graphs.output_of(model.module).args[0]
        leaves = outputs[: len(outputs) - len(writes)]
        self.wiring = Wiring(
            inputs=[node.name for node in arguments],
            integers=[node.name for node in arguments if isinstance(node.meta["val"], torch.SymInt)],
            steps=[_step(cut, cuts) for cut in cuts],
            result=[{"value": leaf.name} if isinstance(leaf, Node) else leaf for leaf in leaves],
            structure=model.signature["out_spec"],
            writes={name: node.name for name, node in zip(writes, outputs[len(leaves) :])},
        )

    def compile(self, samples: list[torch.Tensor]) -> set[Node]:
        """Gives the further nodes that must be left to PyTorch, if there are any."""
        faults: set[Node] = set()

        def compile_part(at: int, inputs: list[Any]) -> Any:
            unit = self.units[at] = self._unit(at, [x.clone() for x in inputs])
            try:
                self.exact[at] = _native.compile(unit.source(), unit.samples, unit.settings.exact().native)
            except UnsupportedError:
                faults.update(self._faults(at))
            # PyTorch computes the samples of the later parts, which it can even if this one was refused.
            return routines.part_of(unit.model.module).compute(
                [x.clone() for x in inputs], torch.device("cpu")
            )

        with same_random_numbers():
            self.wiring.run(samples, self.parts, compile_part)
        return faults

    def _unit(self, at: int, samples: list[Any]) -> _Unit:
        step = self.wiring.steps[at]
        model = self._model.with_signature(
            self._graphs[at][0],
            in_spec=trees.exported_like(((0,) * len(step.inputs), {})),
            out_spec=trees.exported_like((0,) * len(step.outputs)),
            forward_arg_names=step.inputs,
        )
        model = Model(model.module, model.header | {"range_constraints": {}, "guards_code": []}, [], None)
        first, *further = self._ranges.shapes(
            [node for node in self._cuts[at].inputs if node.name in step.inputs]
        )
        return _Unit(model, samples, self._settings.replace(shapes=first, profiles=further))

    def _faults(self, at: int) -> set[Node]:
        unit = self.units[at]
        refusal = graphs.refusal_of(unit.model.module, unit.source(), unit.samples, unit.settings)
        located = set() if refusal is None else set(refusal.faults)
        copies = self._graphs[at][1]
        faults = {
            node
            for node in self._cuts[at].calls
            if node in copies and located & {*graphs.within(copies[node])}
        }
        return faults or set(self._cuts[at].outputs)


def _step(cut: partition.Cut, cuts: list[partition.Cut]) -> Step:
    orders = {}
    for node in [] if cut.in_pytorch else cut.outputs:
        order = sizes.storage_order(node.meta["val"])
        if order != sorted(order) and any(other.in_pytorch and node in other.inputs for other in cuts):
            orders[node.name] = order
    inputs = [node.name for node in cut.inputs if graphs.WEIGHT not in node.meta]
    return Step(inputs, [node.name for node in cut.outputs], orders)


def _reduced(plan: _Plan, settings: Settings, share: float) -> Networks:
    """The networks at the precision that was asked for, each within a share of the limit on the error."""
    changes = {"max_error": settings.native.error_limit * share, "verify": False}
    networks = {
        at: _native.compile(unit.source(), unit.samples, unit.settings.replace(**changes).for_part())
        for at, unit in plan.units.items()
    }
    for pattern in settings.native.keep_fp32:
        if all(pattern in network.idle_patterns for network in networks.values()):
            raise InputError(
                f"`{pattern}` matches no module and no operator of the TensorRT parts, "
                "so it keeps nothing in fp32"
            )
    return networks


def _arguments(module: GraphModule) -> list[Node]:
    """The tensors and the dynamic integers among the model's arguments."""
    inputs = [node for node in graphs.placeholders(module) if graphs.WEIGHT not in node.meta]
    return [node for node in inputs if _is_input(node.meta.get("val"))]


def _is_input(value: Any) -> bool:
    return isinstance(value, torch.Tensor) or (
        isinstance(value, torch.SymInt) and not value.node.expr.is_Integer
    )


def _prepare(module: GraphModule) -> list[str]:
    """Makes each result a tensor of its own, as an engine's is.

    Writes go to copies of the arguments, which become further outputs. It gives the names of those arguments.
    """
    graph = module.graph
    output = graphs.output_of(module)
    for node in reversed(graph.nodes):
        if node.op in ("call_function", "get_attr") and not node.users and not partition.has_effects(node):
            graph.erase_node(node)

    def add(target: Any, source: Node, value: Any, **kwargs: Any) -> Node:
        node = graph.call_function(target, (source,), kwargs)
        node.meta = {key: item for key, item in source.meta.items() if key != graphs.WEIGHT} | {"val": value}
        return node

    arguments = _arguments(module)
    for node in graphs.placeholders(module):
        if node not in arguments and graphs.WEIGHT not in node.meta:
            value = node.meta.get("val")
            _substitute(node, int(value) if isinstance(value, torch.SymInt) else value)

    first_call = next(node for node in graph.nodes if node.op != "placeholder")
    copies = {}
    for memory in aliases.written_memories(module):
        for node in [member for member in memory.members if member.op == "placeholder"]:
            with graph.inserting_before(first_call):
                own = add(torch.ops.aten.clone.default, node, _another(node.meta["val"]))
            node.replace_all_uses_with(own, lambda user, own=own: user is not own)
            copies[node.name] = own

    def as_result(node: Node) -> Node:
        value = node.meta["val"]
        if not isinstance(value, torch.Tensor):
            dtype = _NUMBER_TYPES.get(type(value)) or torch.tensor(value).dtype
            like = torch.empty((), dtype=dtype, device="meta")
            return add(
                torch.ops.aten.scalar_tensor.default, node, like, dtype=dtype, device=torch.device("cpu")
            )
        return add(torch.ops.aten.clone.default, node, _another(value)) if node.op == "placeholder" else node

    with graph.inserting_before(output):
        output.args = ((*torch.fx.map_arg(output.args[0], as_result), *copies.values()),)
    return list(copies)


def _substitute(node: Node, value: Any) -> None:
    for user in list(node.users):
        user.args, user.kwargs = torch.fx.map_arg(
            (user.args, user.kwargs), lambda x: value if x is node else x
        )


def _another(value: torch.Tensor) -> torch.Tensor:
    """A value of the same type and sizes in other memory."""
    return value.new_empty(value.shape)


def _take_guards(model: Model) -> Program:
    """Moves the assertions on the arguments' sizes to a program of their own, with the model's guards."""
    module = model.module
    inputs = [node for node in graphs.placeholders(module) if graphs.WEIGHT not in node.meta]
    known = set(inputs)
    calls = []
    for node in module.graph.nodes:
        is_assertion = graphs.name_of(node) == "aten::_assert_scalar"
        if (is_assertion or partition.is_on_sizes(node)) and known.issuperset(node.all_input_nodes):
            known.add(node)
            calls.append(node)
    guards, _ = graphs.extract(inputs, calls, ())
    for node in reversed(calls):
        if not node.users:
            module.graph.erase_node(node)

    output = graphs.output_of(guards)
    with guards.graph.inserting_before(output):
        # The compiler wants a result.
        nothing = guards.graph.call_function(torch.ops.aten.zeros.default, ([1],))
    nothing.meta["val"] = torch.empty(1, device="meta")
    output.args = ((nothing,),)
    return model.with_signature(guards, out_spec=trees.exported_like(0)).source()
