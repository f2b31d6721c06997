//! Fusions that make an attention layer, or that trim the work around one.

mod grouped;
mod in_place;
mod merged;
mod output;
mod projection;
mod spelled;

pub(in crate::passes) use grouped::drop_repeated_heads;
pub(in crate::passes) use in_place::project_in_place;
pub(in crate::passes) use merged::{merge_causal_projections, merge_projections};
pub(in crate::passes) use output::sink_past_projection;
pub(in crate::passes) use spelled::recognise;
