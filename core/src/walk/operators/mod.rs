//! Single operators. `dispatch` gives the order in which the other modules get to see one.

pub(super) mod arguments;
mod compute;
mod counts;
mod dispatch;
mod folding;
mod growing_lists;
mod nested;
mod numbers;
mod queries;
mod size_tensors;
mod strides;
mod writes;
