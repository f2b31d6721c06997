//! `Runtime`, `Context` and `Runner`, on tensors in the CPU's memory.

use std::fs;

use tch::{CModule, Tensor};
use tch2trt::network::program::Error;
use tch2trt::tensorrt::runtime::cudarc::driver::{CudaContext, result};
use tch2trt::tensorrt::runtime::{Context, DType, Runtime, Weights};
use tch2trt::{Engine, Gpu, LoadOptions, Options, Runner, tensor_files};

use super::{build, build_fixture, count, load, load_with_graphs};
use crate::command::Folder;
use crate::round_trip::DATA_DEPENDENT;
use crate::support::{Case, agree, fixture, randn, tensors};
use crate::swappable;

fn ones(shape: &[i64]) -> Weights {
    Weights::from_values(DType::F32, shape, vec![1.0; shape.iter().product::<i64>() as usize]).unwrap()
}

fn first_value(context: &mut Context) -> f64 {
    context.run(&[("x", ones(&[2]))]).unwrap()[0].values().next().unwrap().to_f64()
}

#[test]
#[ignore = "needs the simulated device"]
fn every_kind_of_input_and_output_comes_through_on_both_devices() {
    let ports = [
        ("() ():u8 ():bool ():i64", "a, b, torch.logical_not(c), d + b"),
        ("0..4x3:f16 2:i32", "a + 1, b * 2, a[:, :0]"),
    ];
    let allocations = count("allocations");
    for (shapes, body) in ports.iter().chain(&DATA_DEPENDENT) {
        let case = Case::new(shapes, body);
        let engine = build(&case);
        for device in [0, 1] {
            let mut runner = Runner::from(load(&engine, device).context().unwrap());
            case.compare_with(|inputs| runner.run_named(inputs)).unwrap();
        }
    }
    assert_eq!([count("allocations"), count("contexts")], [allocations, 0]);
}

#[test]
#[ignore = "needs the simulated device"]
fn the_threads_current_context_is_never_changed() {
    let engine = build_fixture("counting_attribute.pt", &[2]);
    let first = CudaContext::new(0).unwrap();
    for expected in [Some(first.cu_ctx()), None] {
        // SAFETY: the context is alive.
        unsafe { result::ctx::set_current(expected.unwrap_or_default()) }.unwrap();
        let check = |step| assert_eq!(result::ctx::get_current().unwrap(), expected, "after {step}");
        let runtime = load(&engine, 1);
        check("loading");
        let mut context = runtime.context().unwrap();
        let sequence = context.sequence().unwrap();
        check("making a context");
        assert_eq!(first_value(&mut context), 1.0);
        context.run(&[("x", ones(&[3]))]).unwrap_err();
        runtime.synchronize().unwrap();
        check("running");
        let state = context.state().unwrap();
        context.set_state(&[("calls", state[0].1.clone())]).unwrap();
        context.reset().unwrap();
        check("using the state");
        drop((runtime, context));
        check("dropping a context");
        drop(sequence);
        check("dropping the engine");
    }
}

#[test]
#[ignore = "needs the simulated device"]
fn an_engine_for_the_current_gpu_is_built_for_the_threads_or_the_one_named() {
    let case = Case::new("2", "a + 1");
    let second = CudaContext::new(1).unwrap();
    let for_current = case.options().gpus([Gpu::Current]);
    for (options, device) in [(for_current.clone(), 1), (for_current.clone().build_device(0), 0)] {
        second.bind_to_thread().unwrap();
        let engine = options.convert(case.file.path(), &case.inputs(0.0)).unwrap();
        assert_eq!(result::ctx::get_current().unwrap(), Some(second.cu_ctx()));
        load(&engine, device);
        let mut other = LoadOptions::default();
        other.device = 1 - device;
        assert!(
            Runtime::new(&engine, &other).unwrap_err().to_string().contains("not built for this kind of GPU")
        );
    }
    let error = for_current.build_device(2).convert(case.file.path(), &case.inputs(0.0)).unwrap_err();
    assert!(error.to_string().contains("GPU 2 was asked for, and this machine has 2"));
}

#[test]
#[ignore = "needs the simulated device"]
fn sizes_that_break_a_requirement_are_the_callers_mistake() {
    let engine = build(&Case::new("2..8", "a.view([-1, 2]).sum(1)"));
    let mut older = serde_json::json!(engine.manifest());
    older.as_object_mut().unwrap().remove("size_checks").unwrap();
    let older = Engine::from_bytes(engine.plan().to_vec(), older.to_string().as_bytes()).unwrap();
    assert!(
        Runner::check(&engine, &[randn(&[5])]).unwrap_err().to_string().contains("do not suit the engine")
    );
    for (runtime, reason) in [
        (load(&engine, 0), "these sizes do not suit the engine"),
        (load(&older, 0), "an assertion layer fails"),
        (Runtime::from_plan(engine.plan(), &LoadOptions::default()).unwrap(), "an assertion layer fails"),
    ] {
        let mut context = runtime.context().unwrap();
        let outcome = context.run(&[("a", ones(&[5]))]);
        assert!(matches!(&outcome, Err(Error::Inputs(message)) if message.contains(reason)), "{outcome:?}");
        assert_eq!(context.run(&[("a", ones(&[6]))]).unwrap()[0].shape(), [3]);
    }
}

#[test]
#[ignore = "needs the simulated device"]
fn state_is_carried_read_set_and_reset_with_and_without_graphs() {
    for (name, shape) in [("counting_buffer.pt", &[2][..]), ("cached.pt", &[1, 2, 2, 4])] {
        let engine = build_fixture(name, shape);
        assert_eq!(engine.manifest().state.iter().any(|state| state.in_place), name == "cached.pt");
        let launches = count("graph launches");
        for runtime in [load(&engine, 1), load_with_graphs(&engine)] {
            let mut runner = Runner::from(runtime.context().unwrap());
            for _ in 0..2 {
                let module = CModule::load(fixture(name)).unwrap();
                for _ in 0..4 {
                    let x = [randn(shape)];
                    let before = runner.state().unwrap();
                    runner.run(&x).unwrap();
                    runner.set_state(&before).unwrap();
                    agree(&tensors(runner.run(&x).unwrap()), &[module.forward_ts(&x).unwrap()]).unwrap();
                }
                runner.reset().unwrap();
            }
        }
        assert_eq!(count("graph launches") - launches, 15);
    }
}

#[test]
#[ignore = "needs the simulated device"]
fn sequences_take_turns_in_one_context() {
    let runtime = load_with_graphs(&build_fixture("counting_attribute.pt", &[2]));
    let mut context = runtime.context().unwrap();
    let mut sequence = context.sequence().unwrap();
    for calls in [[1.0, 2.0, 3.0], [1.0, 2.0, 3.0], [4.0, 5.0, 6.0], [4.0, 5.0, 6.0]] {
        assert_eq!(calls.map(|_| first_value(&mut context)), calls);
        context.swap(&mut sequence).unwrap();
    }
    assert!(
        runtime.context().unwrap().swap(&mut sequence).unwrap_err().to_string().contains("another context")
    );
}

#[test]
#[ignore = "needs the simulated device"]
fn graphs_follow_the_shapes_and_are_given_up_where_they_cannot_be_captured() {
    for ((shapes, body), expected) in [(("1..8x4", "a.sin()"), 6), (DATA_DEPENDENT[1], 0)] {
        let case = Case::new(shapes, body);
        let mut runner = Runner::from(load_with_graphs(&build(&case)).context().unwrap());
        let launches = count("graph launches");
        case.compare_with(|inputs| (0..3).try_fold(Vec::new(), |_, _| runner.run_named(inputs))).unwrap();
        assert_eq!(count("graph launches") - launches, expected);
    }
}

#[test]
#[ignore = "needs the simulated device"]
fn each_context_has_its_own_swappable_weights_which_a_graph_follows() {
    let runtime = load_with_graphs(&swappable::prepared(Options::new()).build().unwrap());
    let [mut runner, mut other] = [0; 2].map(|_| Runner::from(runtime.context().unwrap()));
    let x = [randn(&[2, 4])];
    for _ in 0..4 {
        let (weights, expected) = swappable::other_weights(&x[0]);
        runner.set_weights(&weights).unwrap();
        runner
            .set_weights(&[("second.weight".into(), randn(&[3, 4])), ("second.bias".into(), randn(&[1]))])
            .unwrap_err();
        agree(&tensors(runner.run(&x).unwrap()), &[expected]).unwrap();
    }
    let original = CModule::load(fixture("two_layers.pt")).unwrap().forward_ts(&x).unwrap();
    agree(&tensors(other.run(&x).unwrap()), &[original]).unwrap();
}

#[test]
#[ignore = "needs the simulated device"]
fn noise_is_drawn_afresh_unless_it_is_given() {
    let engine = build(&Case::new("1..4", "a + torch.rand_like(a)"));
    let mut context = load(&engine, 0).context().unwrap();
    let mut run =
        |inputs: &[(&str, Weights)]| context.run(inputs).unwrap()[0].values().next().unwrap().to_f64();
    let draws = [0; 2].map(|_| run(&[("a", ones(&[3]))]));
    assert!(draws[0] != draws[1] && draws.iter().all(|draw| (1.0..=2.0).contains(draw)), "{draws:?}");
    assert_eq!(run(&[("a", ones(&[3])), (&engine.manifest().noise[0].input, ones(&[3]))]), 2.0);
}

#[test]
#[ignore = "needs the simulated device"]
fn the_command_carries_state_through_a_file_and_leaves_a_foreign_cache_alone() {
    let folder = Folder(tempfile::tempdir().unwrap());
    build_fixture("counting_attribute.pt", &[2]).save(folder.path("m.engine")).unwrap();
    tensor_files::save(folder.path("in"), &[("x".into(), Tensor::from_slice(&[1_f32, 2.0]))]).unwrap();
    fs::write(folder.path("notes"), "mine").unwrap();
    for cache in ["kernels", "kernels", "notes"] {
        let arguments =
            format!("run m.engine --feed in --save out --state kept --device 1 --runtime-cache {cache}");
        let outcome = folder.run_under("exec", &arguments);
        outcome.succeeds();
        assert_eq!(outcome.stderr.contains("neither used nor replaced"), cache == "notes");
    }
    assert_eq!(fs::read_to_string(folder.path("notes")).unwrap(), "mine");
    assert_eq!(tensor_files::load(folder.path("out")).unwrap()[0].1, Tensor::from_slice(&[3_f32, 6.0]));
}
