//! Values where a plain formula would be close to PyTorch's and still wrong.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use tch::{CModule, IValue, Kind, Tensor};
use tch2trt::{Conversion, Options, Precision};

use crate::support::{Case, agree, check_all, python, randn, root, tensors};

/// Both what the conversion and what libtorch make of `inputs`.
fn both(case: &Case, conversion: &Conversion, inputs: Vec<Tensor>) -> [Vec<Tensor>; 2] {
    let got = conversion.evaluate(&inputs).unwrap().into_iter().map(|(_, x)| x).collect();
    let inputs: Vec<_> = inputs.into_iter().map(IValue::Tensor).collect();
    [got, tensors(CModule::load(case.file.path()).unwrap().forward_is(&inputs).unwrap())]
}

/// Compares with no tolerance.
fn assert_exact(case: &Case, conversion: &Conversion, inputs: Vec<Tensor>) {
    let listed = |x: &Tensor| -> Vec<String> {
        let flat = x.flatten(0, -1);
        if x.is_floating_point() {
            let values = Vec::<f64>::try_from(flat).unwrap();
            values.into_iter().map(|value| (value + 0.0).to_string()).collect()
        } else {
            Vec::<i64>::try_from(flat).unwrap().into_iter().map(|value| value.to_string()).collect()
        }
    };
    let given: Vec<_> = inputs.iter().map(listed).collect();
    let [got, expected] = both(case, conversion, inputs);
    assert_eq!(got.len(), expected.len());
    for (output, (got, expected)) in got.iter().zip(&expected).enumerate() {
        assert_eq!((got.kind(), got.size()), (expected.kind(), expected.size()));
        for (index, (got, expected)) in listed(got).into_iter().zip(listed(expected)).enumerate() {
            let operands: Vec<_> = given.iter().map(|values| values.get(index)).collect();
            assert_eq!(got, expected, "output {output} for {operands:?}");
        }
    }
}

fn awkward_floats() -> Vec<f32> {
    let sizes = [0.0, 1e-42, 1e-30, 1e-10, 0.1, 0.3, 0.5, 1.0, 2.0, 3.0, 6.0, 6.2831855, 1e7, 1e20, 3e38];
    let sizes = sizes.into_iter().chain([f32::INFINITY]);
    sizes.flat_map(|size| [size, -size]).chain([f32::NAN]).collect()
}

const DIVISIONS: &str =
    "a % d, a.fmod(d), a.floor_divide(d), a.div(d, rounding_mode='floor'), a.div(d, rounding_mode='trunc')";

#[test]
fn float_divisions_are_exact() {
    let case = Case::new("1..4000 1..4000", &format!("d = b\nreturn {DIVISIONS}"));
    let conversion = case.prepare(Precision::Fp32).unwrap();
    conversion.build().unwrap();
    // PyTorch's vectorised kernel gives NaN where the quotient overflows, so these are kept too short for it.
    for a in awkward_floats() {
        for b in awkward_floats().chunks(7) {
            assert_exact(
                &case,
                &conversion,
                vec![Tensor::from_slice(&vec![a; b.len()]), Tensor::from_slice(b)],
            );
        }
    }
    let spread = || randn(&[4000]) * (randn(&[4000]) * 6).exp();
    assert_exact(&case, &conversion, vec![spread(), spread()]);
    let divisors = spread();
    assert_exact(&case, &conversion, vec![&divisors * (randn(&[4000]) * 50).round(), divisors]);
}

#[test]
fn float_divisions_by_numbers_are_exact() {
    for divisor in ["0.1", "-6.2831855", "2", "-1.0", "0.25"] {
        for (suffix, kind) in [("", Kind::Float), (":f16", Kind::Half)] {
            let case = Case::new(&format!("1..900{suffix}"), &format!("d = {divisor}\nreturn {DIVISIONS}"));
            let conversion = case.prepare(Precision::Fp32).unwrap();
            let tenths = Tensor::arange(900, tch::kind::FLOAT_CPU) / 10 - 45;
            assert_exact(&case, &conversion, vec![tenths.to_kind(kind)]);
            for a in awkward_floats().chunks(7) {
                assert_exact(&case, &conversion, vec![Tensor::from_slice(a).to_kind(kind)]);
            }
        }
    }
}

#[test]
fn half_precision_divisions_round_as_pytorch_does() {
    let case = Case::new("999:f16 999:f16", &format!("d = b\nreturn {DIVISIONS}"));
    let conversion = case.prepare(Precision::Fp32).unwrap();
    conversion.build().unwrap();
    assert_exact(
        &case,
        &conversion,
        [200, 1].map(|scale| (randn(&[999]) * scale).to_kind(Kind::Half)).into(),
    );
}

#[test]
fn float_divisions_stay_exact_in_an_fp16_engine() {
    // The product is exact in fp16, and is then an fp16 tensor.
    let body = format!("a, d = a @ torch.eye(4), 0.1\nreturn {DIVISIONS}");
    let case = Case::new("2x4", &body);
    let conversion = case.prepare(Precision::Fp16).unwrap();
    let values = Tensor::from_slice(&[1.0_f32, 0.5, 2.0, -3.0, 60000.0, 1001.0, 0.0, -0.25]);
    assert_exact(&case, &conversion, vec![values.reshape([2, 4])]);
}

#[test]
fn resizing_by_a_factor_follows_pytorch_at_every_size() {
    let calls = [
        "upsample_nearest1d(a[0], None, [f])",
        "upsample_nearest2d(a, None, [f, 2.])",
        "upsample_nearest2d(a, None, [f, 41.])",
        "upsample_nearest3d(a[None], None, [1., f, f])",
        "_upsample_nearest_exact2d(a, None, [f, 1.25])",
        "upsample_linear1d(a[0], None, False, [f])",
        "upsample_bilinear2d(a, None, False, [f, 1.25])",
        "upsample_bilinear2d(a, None, True, [f, f])",
        "upsample_trilinear3d(a[None], None, False, [1.5, f, f])",
        "upsample_bicubic2d(a, None, False, [f, f])",
        "_upsample_bilinear2d_aa(a, None, False, [f, f])",
        "_upsample_bicubic2d_aa(a, None, True, [1.25, f])",
    ];
    let calls = calls.map(|call| format!("torch.{call}")).join(", ");
    let case = Case::new("1x1x2..24x3..6", &format!("[[{calls}] for f in [.75, 1.05, 1.25, 2.2, 3.]]"));
    for plugins in [false, true] {
        let conversion =
            case.options().plugins(plugins).prepare(case.file.path(), &case.inputs(0.5)).unwrap();
        for height in 2..=24 {
            let [got, expected] = both(&case, &conversion, vec![randn(&[1, 1, height, 3 + height % 4])]);
            agree(&got, &expected).unwrap_or_else(|why| panic!("at {height}, plugins {plugins}: {why}"));
        }
    }
}

#[test]
fn ties_are_ordered_by_index() {
    let body = "x = a.round()\nx = x / x.abs().clamp(max=1) * x\n\
                return x.argsort(), x.sort(0, True)[1], x.t().msort(), a.relu().topk(50)[1], a.round().kthvalue(9), \
                a.round().mode(), a.round().median(1), a.round().max(1), a.round().argmin()";
    let case = Case::new("20x60..70", body);
    let conversion = case.prepare(Precision::Fp32).unwrap();
    conversion.verify().unwrap();
    let inputs = case.inputs(1.0);
    let x = inputs[0].round();
    let x = &x / x.abs().clamp_max(1) * &x;
    let got = conversion.evaluate(&inputs).unwrap();
    assert_eq!(got[0].1, x.sort_stable(true, 1, false).1);
    assert_eq!(got[1].1, x.sort_stable(true, 0, true).1);
}

#[test]
fn ties_among_constants_keep_pytorchs_order() {
    let case = Case::new("40", "a[self.w([40]).round().argsort()], a.argsort()");
    case.check().unwrap();
}

/// A file that `tests/values.py` writes.
fn fixture(name: &str) -> PathBuf {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("values");
        assert!(
            Command::new(python())
                .arg(root().join("tests/values.py"))
                .arg(&folder)
                .status()
                .unwrap()
                .success()
        );
        folder
    });
    FOLDER.join(name)
}

/// Converts the fixture, and compares it with what eager PyTorch gave for each feed that was saved beside it.
fn assert_matches_eager(name: &str, shapes: &[&str]) {
    let options = shapes.iter().fold(Options::new(), |options, shape| options.shape(shape.parse().unwrap()));
    let saved = Tensor::read_npz(fixture(name).with_extension("npz")).unwrap();
    let with_prefix = |prefix: String| -> Vec<Tensor> {
        saved.iter().filter(|(key, _)| key.starts_with(&prefix)).map(|(_, x)| x.shallow_clone()).collect()
    };
    let conversion = options.prepare(fixture(name).as_path(), &with_prefix("0.input".into())).unwrap();
    conversion.build().unwrap();
    for feed in (0..).take_while(|feed| !with_prefix(format!("{feed}.")).is_empty()) {
        let got = conversion.evaluate(&with_prefix(format!("{feed}.input"))).unwrap();
        let got: Vec<_> = got.into_iter().map(|(_, x)| x).collect();
        agree(&got, &with_prefix(format!("{feed}.output")))
            .unwrap_or_else(|why| panic!("{name}, feed {feed}: {why}"));
    }
}

#[test]
fn a_padded_encoder_converts_in_every_form() {
    for name in ["scripted_encoder.pt", "unchecked_encoder.pt", "traced_encoder.pt", "exported_encoder.pt2"] {
        assert_matches_eager(name, &["1..3x2..6x8", "1..3x2..6:bool"]);
    }
}

#[test]
fn a_traces_floats_are_numbers() {
    assert_matches_eager("traced_floats.pt", &["1..20:i64"]);
}

#[test]
fn arithmetic_on_items_is_done_in_double_precision() {
    let body = "x, y, n = float(a[0]), float(a[1]), int(b)\n\
                p, q, r = x * 0.1 + y, n / 3 - x / y, torch.sqrt(abs(x * y * 0.7))\n\
                return torch.tensor([p, q, r, x % 0.7, p // 0.3, max(p, r), torch.round(x * 10)]), \
                torch.tensor([(p + 1) - 1 < p, p * 3 / 3 == p, q >= n / 3, r * r > abs(x * y * 0.7), x > 0.1, x == 0.1])";
    let case = Case::new("2 ():i64", body);
    let conversion = case.prepare(Precision::Fp32).unwrap();
    let mut random = fastrand::Rng::with_seed(0);
    let awkward = awkward_floats();
    for trial in 0..50 {
        let mut float = || match trial % 2 {
            // Only dividing by a zero would show its sign, and there Python raises.
            0 => awkward[random.usize(..awkward.len())] + 0.0,
            _ => random.f32() * 20.0 - 10.0,
        };
        let floats = Tensor::from_slice(&[float(), float()]);
        assert_exact(&case, &conversion, vec![floats, Tensor::from(random.i64(..) >> random.u32(..64))]);
    }
}

#[test]
fn items_are_rounded_as_python_rounds_them() {
    let body = "n, x = a[0].item(), float(b)\n\
                return torch.tensor([int(n / 3), torch.floor(n / int(a[1])), torch.ceil(float(a[0]) * 0.1), \
                int(x * 100), int(x * (len(a) / 3)), int(x + 1e12), int(float(n) * 1024.5)])";
    let case = Case::new("2..3:i32 ()", body);
    let conversion = case.prepare(Precision::Fp32).unwrap();
    conversion.build().unwrap();
    for (n, x) in
        [(100_000_001, 0.29_f32), (-2_147_483_647, -0.07), (30, 3.0), (0, 1e-9), (16_777_217, -1e-9)]
    {
        assert_exact(&case, &conversion, vec![Tensor::from_slice(&[n, -7, 1]), Tensor::from(x)]);
    }
}

#[test]
fn narrow_items_widen() {
    check_all(&[
        (
            "2:u8 2:i8 2:i32",
            "m, n, k = a[0].item(), b[0].item(), c[0].item() * 1000\nreturn torch.tensor([int(m * m), int(n * n - m), int(k * k * k)])",
        ),
        (
            "2:f16 2:bool",
            "x = a[0].item()\nreturn torch.tensor([float(x * 60000 * 7), float(b[0]) + float(b[1])])",
        ),
        (
            "2x2:i64 3",
            "rows: List[List[int]] = a.tolist()\nxs: List[float] = b.tolist()\nreturn b * sum(rows[0]) + max(rows[1]), b * int(sum(xs) * 7)",
        ),
    ]);
}

#[test]
fn loops_and_branches_carry_doubles() {
    let body = "total = 1e9\nfor i in range(len(a)):\n  total += float(a[i])\n\
                step = total * 0.5 if bool(a[0] > 0) else 0.1\n\
                while step > 5e8:\n  step = step - 0.25\nreturn a * (total - 1e9), a * int(step * 10 % 7)";
    check_all(&[("1..9", body)]);
}

#[test]
fn a_float_that_is_only_approximate_cannot_be_rounded() {
    let sum = "x = 0.\nfor i in range(14):\n  x = x + float(a[i])\n";
    let refusal = Case::new("14", &format!("{sum}return a * int(x)")).refusal().to_string();
    assert!(refusal.contains("aten::Int") && refusal.contains("only in f32"), "{refusal}");
    check_all(&[("14", &format!("{sum}return a * x"))]);
}

#[test]
fn doubles_are_right_to_the_last_bit() {
    let body = "x, y = int(a[0]) / 7e17, int(a[1]) / 9e17\n\
                return torch.tensor([int(z * 2.**55) for z in [x + y, x * y, x / (abs(y) + 1), torch.sqrt(abs(x))]])";
    let case = Case::new("2:i64", body);
    let conversion = case.prepare(Precision::Fp32).unwrap();
    let mut random = fastrand::Rng::with_seed(0);
    for _ in 0..50 {
        assert_exact(&case, &conversion, vec![Tensor::from_slice(&[random.i64(..), random.i64(..) >> 3])]);
    }
}
