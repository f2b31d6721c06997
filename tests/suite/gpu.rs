//! What needs a GPU. `make test-gpu` runs these; elsewhere they are reported as ignored.

use tch::{Device, IValue, Tensor};
use tch2trt::network::{Layer, Point};
use tch2trt::plugin::{Creator, Weights};
use tch2trt::tensorrt::runtime::Runtime;
use tch2trt::tensorrt::{FLAVOR, Flavor};
use tch2trt::{Engine, LoadOptions, Precision, Runner, tensor_files};

use crate::command::Folder;
use crate::plugins::{ROWS, library, with_plugins};
use crate::support::{Case, agree, randn, tensors};

const MODEL: (&str, &str) = ("1..8x4", "torch.linear(a, self.w([5, 4])).relu(), {'total': a.sum()}");

fn built() -> (Case, Engine) {
    let case = Case::new(MODEL.0, MODEL.1);
    let engine = case.prepare(Precision::Fp32).unwrap().build().unwrap();
    (case, engine)
}

#[test]
#[ignore = "needs a GPU"]
fn every_converters_engine_matches_libtorch() {
    let failure = |(shapes, body): (&str, &str)| {
        let case = Case::new(shapes, body);
        let engine = case.prepare(Precision::Fp32).unwrap().build().unwrap();
        let mut runner = Runner::new(&engine, &LoadOptions::default()).unwrap();
        case.compare_with(|inputs| runner.run_named(inputs)).err().map(|why| format!("{body}: {why}"))
    };
    assert_eq!(crate::converters::rows().into_iter().filter_map(failure).collect::<Vec<_>>(), [""; 0]);
}

#[test]
#[ignore = "needs a GPU"]
fn the_plugins_kernels_match_their_host_versions() {
    let values = |weights: &Weights| {
        Tensor::from_slice(&weights.values().map(|value| value.to_f64()).collect::<Vec<_>>())
    };
    for (shapes, body) in ROWS {
        for node in with_plugins(&Case::new(shapes, body), Precision::Fp32).network().nodes() {
            let Layer::Plugin(call) = &node.layer else { continue };
            let largest = |dims: &[tch2trt::network::Dim]| {
                dims.iter().map(|dim| dim.at(Point::Max)).collect::<Vec<_>>()
            };
            let shape = largest(node.inputs[0].shape());
            let sizes = largest(&call.sizes);
            let varied = (0..shape.iter().product()).map(|at: i64| (at as f64).sin());
            let x = [Weights::from_values(node.inputs[0].dtype(), &shape, varied).unwrap()];
            let plugin = Creator::find(&(&**call).into()).unwrap().create(&call.fields).unwrap();
            let gpu = plugin.run_on_gpu(&x, &sizes).unwrap();
            let host = plugin.run_on_host(&x, &sizes).unwrap();
            let tolerance = if x[0].dtype().size() == 2 { 1e-3 } else { 1e-5 };
            assert!(values(&gpu[0]).allclose(&values(&host[0]), 0.0, tolerance, false), "{body}");
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn engines_with_plugins_match_libtorch_where_they_can_be_built() {
    for ((shapes, body), embed) in ROWS.iter().flat_map(|row| [(row, false), (row, true)]) {
        let case = Case::new(shapes, body);
        let options = case.options().plugins(true).plugin_library(library()).embed_plugins(embed);
        let engine = options.convert(case.file.path(), &case.inputs(0.4));
        if FLAVOR == Flavor::Rtx {
            assert!(engine.unwrap_err().to_string().contains("needs standard TensorRT"));
            continue;
        }
        let mut options = LoadOptions::default();
        options.allow_host_code = embed;
        let mut runner = Runner::new(&engine.unwrap(), &options).unwrap();
        case.compare_with(|inputs| runner.run_named(inputs)).unwrap();
    }
}

#[test]
#[ignore = "needs a GPU"]
pub fn threads_share_an_engine_with_graphs_and_a_cache() {
    let (case, engine) = built();
    let folder = tempfile::tempdir().unwrap();
    let mut options = LoadOptions::default();
    options.cuda_graphs = true;
    options.runtime_cache = (FLAVOR == Flavor::Rtx).then(|| folder.path().join("cache"));
    for _ in 0..2 {
        let runtime = Runtime::new(&engine, &options).unwrap();
        let work = || {
            let mut runner = Runner::from(runtime.context().unwrap());
            // The third run of one shape is a replay.
            case.compare_with(|inputs| (0..3).try_fold(Vec::new(), |_, _| runner.run_named(inputs))).unwrap();
        };
        std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(work))));
        runtime.save_cache().unwrap();
        assert!(options.runtime_cache.iter().all(|path| path.exists()));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn cuda_tensors_stay_on_the_gpu_whatever_their_layout() {
    assert!(tch2trt::enable_cuda(), "this libtorch cannot use the GPU");
    let (case, engine) = built();
    let mut runner = Runner::new(&engine, &LoadOptions::default()).unwrap();
    let x = randn(&[9, 4]).to(Device::Cuda(0));
    for x in [x.narrow(0, 0, 3), x.narrow(0, 1, 3), x.narrow(0, 0, 4).tr()] {
        let expected =
            tch::CModule::load(case.file.path()).unwrap().forward_is(&[IValue::Tensor(x.to(Device::Cpu))]);
        let got = tensors(runner.run(&[x]).unwrap());
        assert!(got.iter().all(|y| y.device().is_cuda()));
        agree(&got.iter().map(|y| y.to(Device::Cpu)).collect::<Vec<_>>(), &tensors(expected.unwrap()))
            .unwrap();
    }
}

#[test]
#[ignore = "needs a GPU"]
pub fn the_commands_run_verify_and_time_an_engine_with_or_without_its_manifest() {
    let folder = Folder::with(MODEL.0, MODEL.1);
    // The driver may be found through the environment.
    let run = |arguments| folder.run_under("exec", arguments).succeeds().to_owned();
    run("convert model.pt --shape 1..8x4 -o m.engine");
    run("verify model.pt --shape 3x4 --engine m.engine");
    assert!(run("bench model.pt --shape 3x4 --engine m.engine --runs 5").contains("\nengine "));
    tensor_files::save(folder.path("in"), &[("a".into(), randn(&[3, 4]))]).unwrap();
    run("eval model.pt --shape 3x4 --feed in --save expected");
    run("run m.engine --feed in --save whole");
    std::fs::remove_file(folder.path("m.engine.json")).unwrap();
    run("run m.engine --feed in --save bare");
    let flat = |name| {
        tensor_files::load(folder.path(name)).unwrap().iter().map(|(_, y)| y.view([-1])).collect::<Vec<_>>()
    };
    agree(&flat("whole"), &flat("expected")).unwrap();
    agree(&flat("bare"), &flat("expected")).unwrap();
}

#[test]
#[ignore = "needs a GPU"]
pub fn an_engine_is_checked_and_timed_whichever_way_its_kernels_are_compiled() {
    let (case, engine) = built();
    let conversion = case.prepare(Precision::Fp32).unwrap();
    for eager in [false, true] {
        let mut options = LoadOptions::default();
        options.eager_kernels = eager;
        let mut runner = Runner::new(&engine, &options).unwrap();
        conversion.verify_engine(&mut runner).unwrap();
        assert!(conversion.bench(&mut runner, 3).unwrap().engine.runs_per_second() > 0.0);
        case.compare_with(|inputs| runner.run_named(inputs)).unwrap();
    }
}
