//! Operators that combine or order the elements along an axis: reductions, scans, sorts and searches.

mod calculus;
mod counting;
mod cumulative;
mod quantiles;
mod reduction;
mod searching;
mod segments;
mod sorting;
mod statistics;
mod unique;
