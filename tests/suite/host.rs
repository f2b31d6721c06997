//! Parts of the compiler that need a host to be tested, and libtorch as that host.

use tch::Tensor;
use tch::kind::FLOAT_CPU;
use tch2trt::__private::{LIBTORCH, evaluate, from_tch, to_tch};
use tch2trt::DType;
use tch2trt::converter::Context;
use tch2trt::network::{Layer, Network, TensorType, Weights};
use tch2trt::tensorrt::runtime::ALIGNMENT;
use tch2trt_core::host::{Data, Error};
use tch2trt_core::stages;

#[test]
fn a_wrong_score_beside_large_boxes_is_no_rounding() {
    let mut network = Network::default();
    let ty = TensorType { dtype: DType::F32, shape: vec![16.into(), 5.into()] };
    let x = network.add_input("x", ty).unwrap();
    let factors = Weights::from_values(DType::F32, &[5], [1e5, 1e5, 1e5, 1e5, 1.0]).unwrap();
    let factors = network.add_one(Layer::Constant(factors), &[]).unwrap();
    let y = Context::new(&mut network).mul(x, factors).unwrap();
    network.add_output("y", &y).unwrap();

    let input = Tensor::linspace(0.2, 0.9, 80, FLOAT_CPU).view([16, 5]);
    let got = evaluate(&network, &[input.shallow_clone()]).unwrap();
    let expected = &got[0] + Tensor::from_slice(&[0.0_f32, 0.0, 0.0, 0.0, 0.01]);
    let [error, overall] =
        stages::error(LIBTORCH, &network, &[from_tch(input)], &[from_tch(expected)]).unwrap();
    assert!(overall < 1e-6 && error > 0.01, "{error} {overall}");
}

#[test]
fn only_a_tensor_that_tensorrt_cannot_read_is_copied() {
    let readable =
        |x: &Tensor| to_tch(&tch2trt_driver::readable(&from_tch(x.shallow_clone()), "cpu").unwrap());
    let memory = Tensor::arange(1024, FLOAT_CPU);
    let start = (memory.data_ptr() as u64).wrapping_neg() % ALIGNMENT / 4;
    let at = |offset: u64| memory.narrow(0, (start + offset) as i64, 6).view([2, 3]);
    assert_eq!(readable(&at(0)).data_ptr(), at(0).data_ptr());
    for awkward in [at(1), at(0).tr()] {
        let copy = readable(&awkward);
        assert!(copy == awkward && copy.is_contiguous() && copy.data_ptr() != awkward.data_ptr());
    }
}

#[test]
fn a_call_takes_defaults_and_stops_before_a_large_allocation() {
    let ones = |length: i64| LIBTORCH.call("aten::ones", "", &[Data::List(vec![length.into()])], 1000);
    let [Data::Tensor(small)] = &ones(250).unwrap()[..] else { panic!("it is one tensor") };
    assert_eq!(to_tch(small), Tensor::ones([250], FLOAT_CPU));
    assert_eq!(ones(251).unwrap_err(), Error::TooLarge(1004));
    assert!(LIBTORCH.schema("aten::ones", "no_such_overload").unwrap().is_none());
}

#[test]
fn samples_and_errors_can_be_sent_to_another_thread() {
    fn sendable<T: Send>() {}
    sendable::<(tch2trt::Samples, tch2trt::Options, tch2trt::Runner, tch2trt::Error)>();
    let samples = tch2trt::Samples::named([("x", Tensor::ones([2], FLOAT_CPU))]);
    assert!(std::thread::spawn(move || format!("{samples:?}")).join().unwrap().contains("f32[2]"));
}
