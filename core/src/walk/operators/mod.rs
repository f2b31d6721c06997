//! Single operators. `dispatch` gives the order in which the other modules get to see one.

pub(super) mod arguments;
mod complex;
mod compute;
mod counts;
mod dispatch;
mod doubles;
mod folding;
mod growing_lists;
mod nested;
mod noise;
mod numbers;
mod queries;
mod size_tensors;
mod strides;
mod writes;
