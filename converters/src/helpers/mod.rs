//! What several families share. Nothing here is a converter, and nothing here imports a family.

pub(crate) mod arguments;
pub(crate) mod arithmetic;
pub(crate) mod axes;
pub(crate) mod formulas;
pub(crate) mod grouping;
pub(crate) mod indices;
pub(crate) mod plugins;
pub(crate) mod provenance;
pub(crate) mod reduce;
pub(crate) mod scan;
pub(crate) mod scatter;
pub(crate) mod search;
pub(crate) mod stable_sort;
