//! Each rule can be broken.

use std::fmt::Debug;

use tch2trt_network::DType;

use crate::machine::{CURRENT, Handle, Machine, POISON, Result, Run, Span, Work};
use crate::protocol::{Plan, Port, Settings};

#[track_caller]
fn breaks(result: Result<impl Debug>, expected: &str) {
    let broken = format!("{:?}", result.unwrap_err());
    assert!(broken.contains(expected), "{broken}");
}

/// A machine with a stream, and a context whose plan updates `x` in place.
fn machine() -> (Machine, Handle, Handle) {
    CURRENT.set(Some(0));
    let port = |name: &str| Port { name: name.into(), dtype: DType::F32, shape: vec![-1] };
    let profile = |min, max| [("x".to_owned(), [vec![min], vec![min], vec![max]])].into();
    let plan = Plan {
        inputs: vec![port("x")],
        outputs: vec![port("y")],
        aliases: vec![["x".into(), "y".into()]],
        settings: Settings { profiles: vec![profile(1, 4), profile(5, 8)], ..Settings::default() },
        ..Plan::default()
    };
    let mut machine = Machine::default();
    let stream = machine.new_stream().unwrap();
    let engine = machine.create_engine(0, plan).unwrap();
    let context = machine.create_context(engine, 0).unwrap();
    breaks(machine.destroy(engine), "before one that needs it");
    (machine, stream, context)
}

fn run(context: Handle, address: u64) -> Work {
    let outputs = vec![Span { address, length: 4 }];
    Work::Run(Run { context, plan: Default::default(), epoch: 0, inputs: Vec::new(), outputs })
}

#[test]
fn shapes_and_addresses_must_be_set_and_must_fit() {
    let (mut machine, stream, context) = machine();
    breaks(machine.enqueue(context, stream), "the address of x is not set");
    breaks(machine.set_address(context, "x", 260), "not aligned");
    machine.set_address(context, "x", 256).unwrap();
    machine.set_address(context, "y", 512).unwrap();
    breaks(machine.enqueue(context, stream), "y is an alias of x");
    machine.set_address(context, "y", 256).unwrap();
    breaks(machine.enqueue(context, stream), "the shape of x is not set");
    breaks(machine.set_shape(context, "x", &[5]), "outside the profile");
    machine.set_shape(context, "x", &[4]).unwrap();
    machine.set_profile(context, 1, stream).unwrap();
    breaks(machine.enqueue(context, stream), "the shape of x is not set");
    machine.set_shape(context, "x", &[5]).unwrap();
}

#[test]
fn the_right_context_must_be_current() {
    let (mut machine, stream, context) = machine();
    let address = machine.allocate(4).unwrap();
    breaks(machine.memory(1, Span { address, length: 4 }), "another device");
    CURRENT.set(Some(1));
    breaks(machine.set_shape(context, "x", &[1]), "device 1 is current");
    breaks(machine.synchronize(stream), "device 1 is current");
    CURRENT.set(None);
    breaks(machine.destroy(context), "no current context");
}

#[test]
fn pending_work_keeps_its_memory_its_profile_and_its_context() {
    let (mut machine, stream, context) = machine();
    let address = machine.allocate(4).unwrap();
    machine.submit(stream, run(context, address)).unwrap();
    breaks(machine.set_profile(context, 1, stream), "a profile is switched under pending work");
    breaks(machine.destroy(context), "destroyed under pending work");
    breaks(machine.free(address), "freed under pending work");
}

#[test]
fn a_graph_holds_only_for_the_shapes_that_it_captured() {
    let (mut machine, stream, context) = machine();
    machine.graphs.insert(1, vec![run(context, 256)]);
    machine.launch(1, stream).unwrap();
    machine.set_shape(context, "x", &[2]).unwrap();
    breaks(machine.launch(1, stream), "shapes have changed");
}

#[test]
fn work_is_done_only_when_something_waits_for_it() {
    let (mut machine, writer, _) = machine();
    let reader = machine.new_stream().unwrap();
    let span = Span { address: machine.allocate(1).unwrap(), length: 1 };
    machine.submit(writer, Work::Write(span.address, [7].into())).unwrap();
    machine.synchronize(reader).unwrap();
    assert_eq!(machine.memory(0, span).unwrap(), [POISON]);
    let written = machine.mark(writer).unwrap();
    machine.submit(reader, Work::Wait(written)).unwrap();
    machine.synchronize(reader).unwrap();
    assert_eq!(machine.memory(0, span).unwrap(), [7]);
    breaks(machine.memory(0, Span { length: 2, ..span }), "past its end");
    machine.free(span.address).unwrap();
    breaks(machine.memory(0, span), "not that of allocated memory");
}
