//! The report of everything in a model that cannot be converted.

use std::fmt;

use serde::Serialize;

use crate::Origin;

/// One operator that cannot be converted for one reason, with the first place where it is used.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Obstacle {
    /// The operator, such as `aten::linalg_svd`.
    pub op: String,
    /// The argument, mode or type that is in the way. `None` means that the operator has no converter.
    pub reason: Option<String>,
    /// The number of nodes, with loops unrolled and each call counted.
    pub count: usize,
    /// The path of the module that holds the first node. It is empty for the model's own `forward`.
    pub module: String,
    /// The first node's Python file and line, if the model records them.
    pub source: Option<String>,
    /// The types of the first node's tensor inputs, such as `f32[1, 64, 256]`.
    pub inputs: Vec<String>,
    /// The [`Origin::node`] that is at fault.
    #[doc(hidden)]
    #[serde(skip)]
    pub node: Option<u32>,
}

impl Obstacle {
    /// The reason for an operator that PyTorch does not know.
    #[doc(hidden)]
    pub const NOT_LOADED: &str =
        "its library is not loaded; load that (--load-library), or declare its schema (--declare-op)";

    #[doc(hidden)]
    pub fn new(origin: Origin, reason: Option<String>, inputs: Vec<String>) -> Self {
        let Origin { op, module, source, node } = origin;
        Self { op, reason, count: 1, module, source, inputs, node }
    }
}

/// Everything in a model that cannot be converted, in the order of first use.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub struct Report {
    obstacles: Vec<Obstacle>,
    calls: Vec<Obstacle>,
}

impl Report {
    #[doc(hidden)]
    pub fn new(nodes: impl IntoIterator<Item = Obstacle>) -> Self {
        let mut obstacles: Vec<Obstacle> = Vec::new();
        let calls: Vec<_> = nodes.into_iter().collect();
        for node in &calls {
            match obstacles.iter_mut().find(|seen| (&seen.op, &seen.reason) == (&node.op, &node.reason)) {
                Some(seen) => seen.count += node.count,
                None => obstacles.push(node.clone()),
            }
        }
        Self { obstacles, calls }
    }

    /// What is in the way. It is never empty.
    pub fn obstacles(&self) -> &[Obstacle] {
        &self.obstacles
    }

    /// The same with an entry for every node, for a front end that works around them.
    #[doc(hidden)]
    pub fn calls(&self) -> &[Obstacle] {
        &self.calls
    }

    /// The report for a user who cannot write a converter in Rust. `advice` ends it if an operator is in the way,
    /// with that operator's name in place of `{operator}`.
    #[doc(hidden)]
    pub fn with_advice(&self, advice: &str) -> String {
        match self.obstacles.iter().find(|obstacle| obstacle.op.contains("::")) {
            Some(first) => format!("{}\n{}", Table(&self.obstacles), advice.replace("{operator}", &first.op)),
            None => Table(&self.obstacles).to_string(),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Table(&self.obstacles).fmt(f)?;
        match self.obstacles.iter().find(|obstacle| obstacle.reason.is_none()) {
            Some(first) => write!(
                f,
                "\nhelp: register one with #[tensorrt_converter({:?})]; see docs/converters.md",
                first.op
            ),
            None => Ok(()),
        }
    }
}

/// A heading, and then a line for each obstacle.
struct Table<'a>(&'a [Obstacle]);

impl fmt::Display for Table<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let missing: Vec<_> = self.0.iter().filter(|obstacle| obstacle.reason.is_none()).collect();
        match (self.0.len(), missing.len() == self.0.len()) {
            (1, true) => f.write_str("1 operator has no converter")?,
            (1, false) => f.write_str("1 operator cannot be converted")?,
            (count, true) => write!(f, "{count} operators have no converter")?,
            (count, false) => write!(f, "{count} operators cannot be converted")?,
        }
        let uses = |obstacle: &Obstacle| {
            let place = Origin::new("", &obstacle.module, obstacle.source.clone()).place();
            // A module in a `Sequential` is named by a number alone.
            let place =
                if obstacle.module.parse::<u64>().is_ok() { format!("module {place}") } else { place };
            if obstacle.count == 1 {
                format!("1 node in {place}")
            } else {
                format!("{} nodes, first in {place}", obstacle.count)
            }
        };
        let op_width = self.0.iter().map(|obstacle| obstacle.op.len()).max().unwrap_or(0);
        let use_width = self.0.iter().map(|obstacle| uses(obstacle).len()).max().unwrap_or(0);
        for obstacle in self.0 {
            let inputs = if obstacle.inputs.is_empty() {
                String::new()
            } else {
                format!("({})", obstacle.inputs.join(", "))
            };
            write!(
                f,
                "\n{}",
                format!("  {:op_width$}  {:use_width$}  {inputs}", obstacle.op, uses(obstacle)).trim_end()
            )?;
            if missing.len() < self.0.len() {
                write!(f, "\n    {}", obstacle.reason.as_deref().unwrap_or("it has no converter"))?;
            }
        }
        Ok(())
    }
}
