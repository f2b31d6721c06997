//! Branches, loops and containers.

use tch2trt::Precision;

use crate::support::{Case, check_all};

#[test]
fn what_is_known_decides_branches_and_loops() {
    check_all(&[
        (
            "2..8x3",
            "if a.size(0) > 1 and a.dim() == 2:\n  a = a * 2\nelse:\n  a = torch.special_bessel_j0(a)\nreturn a",
        ),
        (
            "1..8x3",
            "for i in range(a.size(1)):\n  if i == 1:\n    continue\n  a = a + a[:, i:i + 1]\nreturn a",
        ),
        ("4", "n = 20\nwhile n > 1:\n  n = n // 3\n  a = a * n\nreturn a"),
        ("1..8x3", "n = len(a) - 1 if len(a) > 4 else 1\nreturn a[:n]"),
        ("4", "a * a.max().item()"),
    ]);
}

#[test]
fn containers_hold_tensors() {
    check_all(&[
        (
            "4 4",
            "xs = [a]\nsame = xs\nsame.append(b)\nxs.insert(0, a * b)\nxs[-1] = -b\nxs.extend(xs[::-2])\nxs.pop(1)\nreturn same",
        ),
        (
            "4 4",
            "d = {'a': a}\nd['b'] = b\nd['a'] = -a\nreturn [e[1] * len(e[0]) for e in d.items()], d.get('c', b), d.pop('b')",
        ),
        (
            "1..4x2",
            "x: Optional[Tensor] = None\nif list(a.size()[1:]) == [2]:\n  x = a\nif x is None:\n  x = -a\nreturn x",
        ),
    ]);
}

#[test]
fn an_assertion_on_sizes_becomes_a_requirement() {
    let case = Case::new("2..12", "assert len(a) % 2 == 0, 'odd'\nreturn a");
    let engine = case.prepare(Precision::Fp32).unwrap().build().unwrap();
    assert_eq!(engine.manifest().requirements.len(), 1);
    let conversion = case.prepare(Precision::Fp32).unwrap();
    conversion.evaluate(&case.inputs(0.2)).unwrap();
    assert!(
        conversion
            .evaluate(&case.inputs(0.3))
            .unwrap_err()
            .to_string()
            .starts_with("these sizes do not suit prim::If")
    );
}

#[test]
fn a_raise_on_the_taken_path_is_an_error() {
    let error = Case::new("3", "assert a.dim() == 2, 'need a matrix'\nreturn a")
        .prepare(Precision::Fp32)
        .unwrap_err();
    assert!(error.to_string().contains("the model raises: AssertionError: need a matrix"), "{error}");
}

#[test]
fn an_endless_loop_is_an_error() {
    let error = Case::new("3", "n = 0\nwhile n >= 0:\n  n += a.dim()\nreturn a * n")
        .prepare(Precision::Fp32)
        .unwrap_err();
    assert!(error.to_string().contains("still going"), "{error}");
}

#[test]
fn only_the_branch_that_is_taken_is_computed_or_checked() {
    let case = Case::new(
        "4 ():i64",
        "return a.index_select(0, b + 3) if b < 1 else a[a > 9][:1] + 1 if b < 5 else a[a > 9][0:1] * a[a > 9][0]",
    );
    let conversion = case.prepare(Precision::Fp32).unwrap();
    let run = |index: i64| {
        conversion.evaluate(&[tch::Tensor::from_slice(&[1.0_f32, 2.0, 3.0, 4.0]), tch::Tensor::from(index)])
    };
    assert_eq!(run(0).unwrap()[0].1.double_value(&[0]), 4.0);
    assert_eq!(run(3).unwrap()[0].1.size(), [0]);
    assert!(run(7).unwrap_err().to_string().contains("sizes do not fit"));
}

#[test]
fn what_no_conditional_or_loop_can_do_is_refused_by_name() {
    let cases = [
        (
            "xs = [a]\nwhile a.sum() < 9:\n  a = a + 1\n  xs.append(a)\nreturn xs",
            "it changes a list in a branch or a loop",
        ),
        ("while a.abs().sum() < 99:\n  a = torch.cat([a, a])\nreturn a", "one turns f32[4] into f32[8]"),
        ("return a if a[0] > 0 else a[None]", "depending on the data, it gives f32[4] or f32[1, 4]"),
        (
            "while a.sum() < 9:\n  a = a + a[a > 0].sum() + 1\nreturn a",
            "a size depends on the data inside a loop",
        ),
        ("b = a if a[0] > 0 else -a\nb += 1\nreturn a * b", "may or may not have changed"),
    ];
    for (body, reason) in cases {
        let report = Case::new("4", body).refusal().to_string();
        assert!(report.contains(reason), "{report}");
    }
    let start = "xs, h = [a[0]], a[0] * 1\nfor t in range(len(a)):\n ";
    for rest in [
        "xs.append(xs[-1] + a[t])\nreturn torch.stack(xs)",
        "xs.append(a[t] * 2)\nreturn xs[-1]",
        "xs.append(a[t] * 2)\nreturn xs",
        "h += a[t]\n  xs.append(h)\nreturn torch.stack(xs)",
        "h += a[t]\n  h = h * 2\n  xs.append(h)\nreturn torch.stack(xs)",
        "h = h + a[t]\n  xs.append(h)\nh += 1\nreturn torch.stack(xs)",
    ] {
        let report = Case::new("2..5x3", &format!("{start} {rest}")).refusal().to_string();
        assert!(report.contains("a list") || report.contains("may or may not"), "{report}");
    }
}

#[test]
fn branches_nest_with_dynamic_shapes() {
    let case = Case::new("1..4x3", "a.exp() if a.sum() > 0 else a if a.min() < -1.9 else -a");
    let conversion = case.prepare(Precision::Fp32).unwrap();
    case.compare(&conversion).unwrap();
    conversion.build().unwrap();
}
