//! Runs on tensors in the device's memory, which do not wait.

use tch2trt::__private::from_tch;
use tch2trt::tensorrt::runtime::cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use tch2trt::tensorrt::runtime::cudarc::driver::{CudaGraph, DevicePtr};
use tch2trt::tensorrt::runtime::{DType, Description, Runtime};
use tch2trt_core::calls::Callee;
use tch2trt_core::host::Tensor;
use tch2trt_core::{Result, Samples};
use tch2trt_driver::Runner;

use super::host::DeviceHost;
use super::{build, build_fixture, count, load, load_with_graphs};
use crate::round_trip::DATA_DEPENDENT;
use crate::support::{Case, agree, randn};

/// A runner, and a host that works on another stream.
struct Caller {
    host: &'static DeviceHost,
    runner: Runner,
}

impl Caller {
    fn new(runtime: &Runtime) -> Self {
        let host = DeviceHost::new(runtime.cuda().new_stream().unwrap());
        Self { host, runner: Runner::new(host, runtime.context().unwrap()) }
    }

    fn start(&mut self, x: &tch::Tensor, offset: usize) -> Result<Vec<Tensor>> {
        let name = self.runner.runtime().inputs()[0].name.clone();
        let outputs = self.runner.run_named(Samples::Named(vec![(name, self.host.upload(x, offset))]))?;
        Ok(outputs.into_iter().map(|(_, y)| y).collect())
    }

    /// Captures a run from `x` to `y`, as `torch.cuda.graph` would.
    fn capture(&mut self, x: &Tensor, y: &Tensor) -> Result<CudaGraph> {
        let stream = &self.host.stream;
        let [from, to] = [x, y].map(|tensor| [tensor.layout().address as u64]);
        let shape = Description::new(DType::F32, &x.size());
        stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
        let outcome = self.runner.with_context(|context| {
            context.set_shapes(&[(&context.runtime().inputs()[0].name.clone(), shape)])?;
            // SAFETY: the tensors have the run's shapes, and the test keeps them.
            unsafe { context.enqueue_in_order(stream.cu_stream(), &from, &to) }
        });
        let graph =
            stream.end_capture(CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
        outcome.map(|()| graph.unwrap().unwrap())
    }
}

#[test]
#[ignore = "needs the simulated device"]
fn a_run_takes_its_place_in_the_callers_stream_whatever_the_alignment() {
    for (shapes, body) in [("0..8x4", "a.sin(), a.sum(1)"), DATA_DEPENDENT[3]] {
        let case = Case::new(shapes, body);
        let engine = build(&case);
        for (runtime, offset) in
            [(load(&engine, 0), 0), (load(&engine, 1), 4), (load_with_graphs(&engine), 0)]
        {
            let mut caller = Caller::new(&runtime);
            let run = |inputs: &Vec<tch::Tensor>| {
                let outputs = caller.start(&inputs[0], offset).unwrap();
                Ok(outputs.iter().map(|y| (String::new(), caller.host.download(y))).collect())
            };
            case.compare_with(run).unwrap();
        }
    }
}

#[test]
#[ignore = "needs the simulated device"]
fn runs_do_not_wait_and_graphs_replay_though_every_tensor_is_new() {
    let mut caller = Caller::new(&load_with_graphs(&build(&Case::new("3", "a * 2"))));
    let before = ["graph launches", "new addresses"].map(count);
    let inputs = [0; 6].map(|_| randn(&[3]));
    let outputs: Vec<_> = inputs.iter().map(|x| caller.start(x, 0).unwrap().remove(0)).collect();
    assert_eq!(count("pending runs"), 6);
    assert_eq!(["graph launches", "new addresses"].map(count), [before[0] + 5, before[1] + 2]);
    for (x, y) in inputs.iter().zip(&outputs) {
        agree(&[caller.host.download(y)], &[x * 2]).unwrap();
    }
}

#[test]
#[ignore = "needs the simulated device"]
fn a_profile_is_switched_only_once_the_last_run_has_ended() {
    let case = Case::new("1..4", "a * 2");
    let options = case.options().profile(vec!["5..9".parse().unwrap()]);
    let mut caller = Caller::new(&load(&options.convert(case.file.path(), &case.inputs(0.4)).unwrap(), 0));
    let inputs = [2, 7, 9, 1].map(|size| randn(&[size]));
    let outputs: Vec<_> = inputs.iter().map(|x| caller.start(x, 0).unwrap().remove(0)).collect();
    for (x, y) in inputs.iter().zip(&outputs) {
        agree(&[caller.host.download(y)], &[x * 2]).unwrap();
    }
}

#[test]
#[ignore = "needs the simulated device"]
fn a_failed_check_leaves_the_state_as_it_was() {
    let mut caller = Caller::new(&load(&build_fixture("cached.pt", &[1, 2, 2, 4]), 0));
    let x = randn(&[1, 2, 2, 4]);
    for _ in 0..6 {
        caller.start(&x, 0).unwrap();
    }
    assert!(matches!(caller.start(&x, 0), Err(tch2trt_core::Error::Check(_))));
    let state = caller.runner.state().unwrap();
    let (_, length) = state.iter().find(|(name, _)| name == "length").unwrap();
    assert_eq!(length.to_weights().unwrap().values().next().unwrap().to_i64(), 12);
}

#[test]
#[ignore = "needs the simulated device"]
fn a_run_joins_the_callers_graph_only_where_a_replay_would_be_right() {
    let mut caller = Caller::new(&load(&build(&Case::new("1..4", "a * 2")), 0));
    let [x, y] = [0; 2].map(|_| caller.host.upload(&randn(&[2]), 0));
    let refusal = |outcome: Result<CudaGraph>| outcome.err().unwrap().to_string();
    assert!(refusal(caller.capture(&x, &y)).contains("call the engine once before the capture"));
    caller.start(&randn(&[2]), 0).unwrap();
    let graph = caller.capture(&x, &y).unwrap();
    assert!(caller.start(&randn(&[3]), 0).unwrap_err().to_string().contains("would spoil that graph"));
    let values = randn(&[2]);
    caller.host.write(&x, &from_tch(values.copy()).to_weights().unwrap());
    graph.launch().unwrap();
    agree(&[caller.host.download(&y)], &[values * 2]).unwrap();

    for (engine, reason) in [
        (build_fixture("counting_attribute.pt", &[2]), "has a state"),
        (build(&Case::new("2", DATA_DEPENDENT[1].1)), "TensorRT cannot capture this engine"),
    ] {
        let mut caller = Caller::new(&load(&engine, 0));
        caller.start(&randn(&[2]), 0).unwrap();
        assert!(refusal(caller.capture(&x, &y)).contains(reason));
    }
}

#[test]
#[ignore = "needs the simulated device"]
fn a_context_runs_on_the_callers_stream_and_memory() {
    let engine = build(&Case::new("1..4", "a * 2"));
    let runtime = load(&engine, 1);
    let stream = runtime.cuda().new_stream().unwrap();
    assert!(load(&engine, 0).context_on(stream.clone()).unwrap_err().to_string().contains("another GPU"));
    let mut context = runtime.context_on(stream).unwrap();
    let stream = context.stream().clone();
    let bytes = |values: [f32; 2]| values.map(f32::to_ne_bytes).concat();
    let x = stream.clone_htod(&bytes([1.0, 3.0])).unwrap();
    let sized = |size| Description::new(DType::F32, &[size]);

    let outputs = context.run_on_device(&[("a", sized(2), x.as_view())]).unwrap();
    assert_eq!(count("pending runs"), 1);
    assert_eq!(stream.clone_dtoh(&outputs[0].1).unwrap(), bytes([2.0, 6.0]));
    let error = context.run_on_device(&[("a", sized(3), x.as_view())]).unwrap_err();
    assert!(error.to_string().contains("smaller than its shape needs"));

    let address = x.device_ptr(&stream).0;
    // SAFETY: both are refused before any memory is used.
    unsafe {
        assert!(
            context.enqueue(&[address], &[]).unwrap_err().to_string().contains("one address for each tensor")
        );
        assert!(
            context.enqueue(&[address + 4], &[address]).unwrap_err().to_string().contains("multiple of 256")
        );
    }
}
