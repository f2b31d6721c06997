//! Each converter against libtorch, through TensorRT's builder. A row is the shapes of `a`, `b`, ... and the
//! expression to convert.

mod along_axes;
mod complex;
mod counts;
mod edges;
mod formulas;
mod layers;
mod movement;
mod pointwise;
mod systems;

use tch2trt::converter::Registry;

use crate::support::root;

/// Declares one test for each table, and `ALL`, the tables themselves.
macro_rules! tables {
    ($($name:ident: [$($row:expr,)*])*) => {
        pub const ALL: &[&[(&str, &str)]] = &[$(&[$($row),*]),*];
        $(
            #[test]
            fn $name() {
                crate::support::check_all(&[$($row),*]);
            }
        )*
    };
}
use tables;

pub fn rows() -> Vec<(&'static str, &'static str)> {
    [
        along_axes::ALL,
        complex::ALL,
        counts::ALL,
        edges::ALL,
        formulas::ALL,
        layers::ALL,
        movement::ALL,
        pointwise::ALL,
        systems::ALL,
    ]
    .concat()
    .concat()
}

#[test]
fn every_converter_has_a_row() {
    let rows = rows();
    let tested = |op: &&str| {
        let name = op.trim_start_matches("aten::").split('.').next().unwrap();
        rows.iter()
            .any(|(_, body)| body.contains(&format!(".{name}(")) || body.contains(&format!(".{name}_(")))
    };
    let untested: Vec<_> = Registry::global()
        .unwrap()
        .iter()
        .map(|converter| converter.op())
        .filter(|op| op.starts_with("aten::") && !tested(op))
        .collect();
    assert_eq!(untested, [""; 0]);
}

#[test]
fn the_operator_table_is_current() {
    let mut families = std::collections::BTreeMap::<_, Vec<_>>::new();
    for converter in Registry::global().unwrap().iter() {
        let family = converter.module().rsplit("::").next().unwrap();
        families
            .entry(family)
            .or_default()
            .push(format!("`{}`", converter.op().trim_start_matches("aten::")));
    }
    let rows: String =
        families.iter().map(|(family, ops)| format!("| {family} | {} |\n", ops.join(", "))).collect();
    let path = root().join("docs/operators.md");
    let old = std::fs::read_to_string(&path).unwrap();
    let header = "| Family | Operators |\n|---|---|\n";
    let new = format!("{}{header}{rows}", old.split(header).next().unwrap());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, new).unwrap();
    } else {
        assert!(old == new, "docs/operators.md is stale; run this test with UPDATE_DOCS=1");
    }
}
