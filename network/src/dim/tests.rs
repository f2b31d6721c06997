use proptest::prelude::*;

use super::*;
use crate::elementwise::{Binary, Unary};

fn symbol(name: &str, min: i64, max: i64) -> Dim {
    Symbol::new(name, [min, min, max], min).into()
}

#[test]
fn a_wildcard_keeps_the_head_count_static() {
    let b = symbol("b", 1, 8);
    let s = symbol("s", 2, 128);
    assert_eq!((&b * &s * 768).floor_div(&b * &s * 64), 12);
}

#[test]
fn division_cancels_sums_too() {
    let h = symbol("h", 8, 640) - 2;
    let w = symbol("w", 8, 640) - 2;
    assert_eq!((&h * &w * 3).floor_div(&w * 3), h);
}

#[test]
fn strides_taken_by_different_routes_agree() {
    let h = symbol("h", 32, 1024);
    let window = |size: &Dim, kernel: i64, padding: i64| (size + 2 * padding - kernel).floor_div(2) + 1;
    assert_eq!(window(&window(&h, 3, 1), 7, 3), window(&window(&h, 1, 0), 1, 0));
    assert_eq!(window(&window(&h, 3, 1), 3, 1).to_string(), "((h + 3) // 4)");
}

#[test]
fn ranges_decide_comparisons() {
    let s = symbol("s", 2, 128);
    assert_eq!(s.at_most(i64::MAX), s);
    assert_eq!(s.less_than(129), 1);
    assert_eq!(s.floor_div(2).less_than(&s), 1);
    assert_eq!(s.equal_to(1), 0);
    assert_eq!(s.equal_to(5).constant(), None);
}

#[test]
fn equated_symbols_ignore_common_factors() {
    let a = symbol("a", 1, 8);
    let b = symbol("b", 1, 8);
    let c = symbol("c", 1, 8);
    let (left, right) = (&a * &c * 4).equated_symbols(&(&b * &c * 4)).unwrap();
    assert_eq!([left.name, right.name], ["a", "b"]);
    assert_eq!((&a * 2).equated_symbols(&b), None);
}

/// Applies `step` to a size and to some of its values, which must then agree.
#[track_caller]
fn repeat(times: usize, max: i64, step: fn(&Dim) -> Dim) -> Dim {
    let last = |start: Dim| (0..times).fold(start, |size, _| step(&size));
    let dim = last(symbol("n", 1, max));
    for value in [1, 2, 777, max / 3, max - 1, max] {
        assert_eq!(last(value.into()), dim.evaluate(&|_| value), "at {value}");
    }
    dim
}

#[test]
fn a_chain_that_uses_each_size_twice_grows_with_its_length() {
    let steps: [fn(&Dim) -> Dim; 4] = [
        |n| (n + n.modulo(2)).floor_div(2),
        |n| n + n.modulo(7) * 5,
        |n| (n * n + 1).modulo(1009),
        |n| n.at_least(n.floor_div(2) + 9) - n.less_than(40),
    ];
    for step in steps {
        for max in [1000, 1 << 30] {
            let [short, long] = [40, 160].map(|times| repeat(times, max, step).to_string().len());
            assert!(long <= 6 * short, "{short} characters, and then {long}");
        }
    }
}

#[test]
fn bounds_stay_tight_over_a_range_too_large_to_try() {
    let (low, high) = repeat(12, 1 << 30, |n| (n + n.modulo(2)).floor_div(2)).bounds();
    assert!((0..=1).contains(&low) && (1 << 18..(1 << 18) + 2).contains(&high), "{low}..{high}");
    assert_eq!(symbol("n", 1, 1 << 30).modulo(7).bounds(), (0, 6));
}

#[test]
fn a_float_is_rounded_as_python_would_at_every_size() {
    let formulas: [fn(Real) -> Option<Real>; 9] = [
        |n| n.apply(Binary::Mul, 1.15),
        |n| n.apply(Binary::Mul, 0.29)?.apply(Binary::Sub, 100.0),
        |n| n.apply(Binary::Div, std::f64::consts::SQRT_2),
        |n| n.apply(Binary::Div, 2.0)?.apply(Binary::Sub, 7.0),
        |n| n.single().apply(Binary::Mul, f64::from(0.7_f32)).map(|product| product.single()),
        |n| Real::from(800.0).apply(Binary::Div, n.clone())?.apply(Binary::Mul, n)?.apply(Binary::Min, 9.5),
        |n| Real::from(800.0).apply(Binary::Div, n),
        |n| n.map(Unary::Sqrt),
        |n| Some(n.log2()),
    ];
    type Rounding = (fn(&Real) -> Option<Dim>, fn(f64) -> f64);
    let roundings: [Rounding; 4] = [
        (Real::floor, f64::floor),
        (Real::ceil, f64::ceil),
        (Real::trunc, f64::trunc),
        (Real::round, f64::round_ties_even),
    ];
    for (index, formula) in formulas.into_iter().enumerate() {
        let real = formula(symbol("n", 1, 1200).into()).unwrap();
        for (ours, pythons) in roundings {
            let dim = ours(&real).unwrap_or_else(|| panic!("formula {index} is refused"));
            for n in 1..=1200 {
                assert_eq!(dim.evaluate(&|_| n) as f64, pythons(real.evaluate(&|_| n)), "{index} at {n}");
            }
        }
    }
}

#[test]
fn a_floored_quotient_is_not_the_floor_of_the_rounded_one() {
    let n = Real::from(symbol("n", 1, 300));
    for (divisor, expected) in [(0.1, [9, 29, 2999]), (-0.1, [-10, -30, -3000]), (1.5, [0, 2, 200])] {
        let quotient = n.floor_div(&divisor.into()).unwrap();
        assert_eq!([1, 3, 300].map(|n| quotient.evaluate(&|_| n)), expected);
    }
}

#[test]
fn floats_of_several_sizes_compare_over_any_range() {
    let [h, w] = ["h", "w"].map(|name| Real::from(symbol(name, 1, 100_000)));
    let ratio = h.apply(Binary::Div, w.clone()).unwrap();
    let scaled = h.apply(Binary::Mul, 1.15).unwrap();
    for (a, b) in [(&ratio, &Real::from(1.15)), (&Real::from(1.15), &ratio), (&scaled, &w), (&w, &scaled)] {
        let less = a.less_than(b).unwrap();
        for (h, w) in [(23, 20), (115, 100), (116, 100), (100, 115), (100, 114), (20, 23), (99_999, 7)] {
            let value_of = |symbol: &Symbol| if symbol.name == "h" { h } else { w };
            assert_eq!(less.evaluate(&value_of) == 1, a.evaluate(&value_of) < b.evaluate(&value_of));
        }
    }
}

#[test]
fn two_rounded_floats_compare_as_python_would_even_at_ties() {
    let [a, b] = [("h", 0.3), ("w", 0.7)]
        .map(|(name, factor)| Real::from(symbol(name, 2, 150)).apply(Binary::Mul, factor).unwrap());
    let less = b.less_than(&a).unwrap();
    for (h, w) in (2..=150).flat_map(|h| (2..=70).map(move |w| (h, w))) {
        let ours = less.evaluate(&|symbol| if symbol.name == "h" { h } else { w });
        assert_eq!(ours == 1, w as f64 * 0.7 < h as f64 * 0.3, "at {h} and {w}");
    }
}

/// The height to which torchvision's detectors resize a picture.
fn resized_height(h: &Dim, w: &Dim) -> Real {
    let ratio = |limit: f64, side: Dim| {
        let reciprocal = Real::from(1.0).apply(Binary::Div, Real::from(side).single()).unwrap().single();
        reciprocal.apply(Binary::Mul, limit).unwrap().single()
    };
    let scale = ratio(800.0, h.at_most(w)).apply(Binary::Min, ratio(1333.0, h.at_least(w))).unwrap().single();
    Real::from(h.clone()).apply(Binary::Mul, scale).unwrap()
}

#[test]
fn single_precision_scaling_of_a_picture_is_exact_and_tightly_bounded() {
    let dim = resized_height(&symbol("h", 60, 1100), &symbol("w", 200, 520)).floor().unwrap();
    let expected = |h: i64, w: i64| {
        let scale = f32::min(1.0 / h.min(w) as f32 * 800.0, 1.0 / h.max(w) as f32 * 1333.0);
        (h as f64 * f64::from(scale)).floor() as i64
    };
    for (h, w) in (60..=1100).flat_map(|h| (200..=520).step_by(16).map(move |w| (h, w))) {
        let ours = dim.evaluate(&|symbol| if symbol.name == "h" { h } else { w });
        assert_eq!(ours, expected(h, w), "at {h} and {w}");
    }
    assert_eq!(dim.bounds(), (expected(60, 520), 1333));
}

#[test]
fn a_float_of_sizes_with_one_common_part_is_tried_at_that_part_alone() {
    let [h, w] = ["h", "w"].map(|name| symbol(name, 300, 4000));
    let side = h.at_least(w);
    let features = Real::from(side.ceil_div(32) * 8);
    let level = features.apply(Binary::Div, side).unwrap().single().log2().single().round();
    assert_eq!(level, Some((-2).into()));
}

/// An expression, with the value that plain integer arithmetic gives it at `a`, `b`.
fn expressions(a: i64, b: i64) -> impl Strategy<Value = (Dim, i64)> {
    let leaf = prop_oneof![
        (-9..10_i64).prop_map(|value| (Dim::from(value), value)),
        Just((symbol("a", 0, 12), a)),
        Just((symbol("b", 1, 90_000), b)),
    ];
    leaf.prop_recursive(4, 6, 2, |inner| {
        (inner.clone(), inner, 0..10).prop_map(|((p, x), (q, y), operator)| match operator {
            0 => (p - q, x - y),
            1 if (x * y).abs() < 1 << 20 => (p * q, x * y),
            2 if y != 0 => (p.floor_div(q), (x as f64 / y as f64).floor() as i64),
            3 if y != 0 => (p.ceil_div(q), (x as f64 / y as f64).ceil() as i64),
            4 if y != 0 => (p.modulo(q), (x % y + y) % y),
            5 => (p.at_most(q), x.min(y)),
            6 => (p.at_least(q), x.max(y)),
            7 => (p.less_than(q), (x < y).into()),
            8 => (p.equal_to(q), (x == y).into()),
            _ => (p + q, x + y),
        })
    })
}

fn rebuilt(dim: &Dim, value_of: &dyn Fn(&Symbol) -> i64) -> i64 {
    match dim.expr() {
        Expr::Constant(value) => value,
        Expr::Symbol(symbol) => value_of(symbol),
        Expr::Apply(operator, left, right) => {
            let x = rebuilt(&left, value_of);
            let y = rebuilt(&right, value_of);
            match operator {
                Operator::Add => x + y,
                Operator::Mul => x * y,
                Operator::FloorDiv => (x as f64 / y as f64).floor() as i64,
                Operator::Min => x.min(y),
                Operator::Max => x.max(y),
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 5000, failure_persistence: None, ..Default::default() })]

    #[test]
    fn simplifying_never_changes_a_value(
        (a, b, (dim, expected)) in (0..=12_i64, 1..=40_i64)
            .prop_flat_map(|(a, b)| (Just(a), Just(b), expressions(a, b)))
    ) {
        let value_of = |symbol: &Symbol| if symbol.name == "a" { a } else { b };
        prop_assert_eq!(dim.evaluate(&value_of), expected);
        prop_assert_eq!(rebuilt(&dim, &value_of), expected);
        let (low, high) = dim.bounds();
        prop_assert!((low..=high).contains(&expected));
    }
}
