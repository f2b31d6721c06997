//! fp16 and bf16, and what verification makes of them.

use tch2trt::network::Layer;
use tch2trt::{Conversion, DType, Error, Precision};

use crate::support::Case;

/// The types of the layers that `wanted` picks.
fn types(conversion: &Conversion, wanted: fn(&Layer) -> bool) -> Vec<DType> {
    let nodes = conversion.network().nodes().iter().filter(|node| wanted(&node.layer));
    nodes.map(|node| node.outputs[0].dtype()).collect()
}

#[test]
fn the_weights_are_halved_and_the_interface_is_not() {
    let body = "torch.linear(torch.embedding(self.w([2000, 1000]), a), self.w([1000, 2000]).t()).relu()";
    let case = Case::new("2x4:i64", body);
    let size = |precision| {
        let engine = case.prepare(precision).unwrap().build().unwrap();
        assert_eq!(engine.manifest().outputs[0].dtype, DType::F32);
        engine.plan().len() as f64
    };
    let full = size(Precision::Fp32);
    assert!(size(Precision::Fp16) < 0.52 * full && size(Precision::Bf16) < 0.52 * full);
}

#[test]
fn statistics_stay_in_fp32() {
    let body = "x = torch.linear(a, self.w([8, 8]))\nreturn torch.layer_norm(x, [8]).relu(), x.mean([1])";
    let conversion = Case::new("2x8", body).prepare(Precision::Fp16).unwrap();
    assert_eq!(
        types(&conversion, |layer| matches!(layer, Layer::MatMul { .. } | Layer::Activation(_))),
        [DType::F16; 2]
    );
    assert_eq!(
        types(&conversion, |layer| matches!(layer, Layer::Normalization { .. } | Layer::Reduce { .. })),
        [DType::F32; 2]
    );
}

#[test]
fn what_overflows_on_the_samples_stays_in_fp32() {
    let case = Case::new("2x8", "w = self.w([8, 8])\nreturn (a @ w * 1e5) @ w / 1e6 @ w");
    let products =
        |precision| types(&case.prepare(precision).unwrap(), |layer| matches!(layer, Layer::MatMul { .. }));
    assert_eq!(products(Precision::Fp16), [DType::F16, DType::F32, DType::F16]);
    assert_eq!(products(Precision::Bf16), [DType::BF16; 3]);
    let verification = case.prepare(Precision::Fp16).unwrap().verify().unwrap();
    assert!((1e-5..1e-2).contains(&verification.reduced_error.unwrap()), "{verification:?}");
}

#[test]
fn a_precision_that_makes_a_value_non_finite_fails() {
    // The two products differ by less than fp16 can show.
    let case = Case::new(
        "2x8",
        "w = self.w([8, 8]).sign()\nx = a.sign()\nreturn 1 / ((x * 1.0001) @ w.abs().triu()[:, :1] - x[:, :1])",
    );
    let error = case.prepare(Precision::Fp16).unwrap().build().unwrap_err();
    assert!(matches!(error, Error::NonFinite { .. }), "{error}");
}

#[test]
fn the_tolerance_decides_and_verification_can_be_skipped() {
    // Folding the shift into the convolution changes where the sum is rounded.
    let case = Case::new("1x3x6x6", "torch.conv2d(a, self.w([4, 3, 3, 3])) * self.w([4, 1, 1])");
    let (strict, samples) = (case.options().tolerance(0.0), case.inputs(0.0));
    assert!(matches!(strict.convert(case.file.path(), &samples), Err(Error::Mismatch { .. })));
    assert_eq!(
        strict.verify(false).convert(case.file.path(), &samples).unwrap().manifest().verification,
        None
    );
}
