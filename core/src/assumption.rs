//! What a conversion took for granted or chose by itself.

use std::fmt;

use tch2trt_network::Origin;

/// Something that a conversion took for granted or chose by itself. It prints as a sentence.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Assumption {
    /// A size or a number that the model lets vary has one value in the engine.
    #[non_exhaustive]
    Frozen { name: String, value: String, reason: String },
    /// A size has another range than it was given or exported with.
    #[non_exhaustive]
    Limited { size: String, min: i64, max: i64, reason: String },
    /// The engine takes less than `least` for a size, and an exported program cannot tell what the model does there.
    #[non_exhaustive]
    SizeOfOne { size: String, least: i64 },
    /// A size varies in a program that was saved without its guards, as PyTorch 2.8 and earlier save all.
    #[non_exhaustive]
    UnrecordedGuards { size: String },
    /// A trace has ranges of shapes, and may hold a size of its sample as a number. The likeliest places come first.
    #[non_exhaustive]
    TracedSizes { suspects: Vec<Suspect> },
    /// These inputs have random samples.
    #[non_exhaustive]
    GeneratedSamples { inputs: Vec<String> },
    /// These inputs have the samples that an exported program holds, cropped or repeated.
    #[non_exhaustive]
    ResizedSamples { inputs: Vec<String> },
    /// A live module was recorded on some of its paths, and the engine fails where the model would take another.
    #[non_exhaustive]
    Checked { requirement: String },
    /// A value is f64 in PyTorch, and f32 in the engine.
    #[non_exhaustive]
    Narrowed { what: String },
}

/// A constant in a trace that equals or follows from a size of the samples.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Suspect {
    /// The operator that reads it.
    pub origin: Origin,
    /// The constant.
    pub value: f64,
    /// What it may have been, such as `1 / x.size(0)`.
    pub formula: String,
}

impl Assumption {
    pub(crate) fn frozen(name: &str, value: impl ToString, reason: impl Into<String>) -> Self {
        Self::Frozen { name: name.into(), value: value.to_string(), reason: reason.into() }
    }

    /// The advice for one that can make an engine wrong in a way that verification cannot see.
    pub(crate) fn warning(&self) -> Option<String> {
        const SHOWN: usize = 8;
        match self {
            Self::SizeOfOne { least, .. } => Some(format!(
                "{self}; export takes that size to be at least {least}, so if the model has a branch such as \
                 `if x.size(0) == 1`, start the range at {least}"
            )),
            Self::UnrecordedGuards { .. } => Some(format!(
                "{self}; with `Dim.AUTO` or `Dim.DYNAMIC`, a branch such as `if x.size(1) % 2` leaves no mark in the \
                 file, so to be sure convert the live module, or export with a named `Dim` or PyTorch 2.9 or later"
            )),
            Self::TracedSizes { suspects } => {
                let shown = suspects.iter().take(SHOWN).map(|suspect| format!("\n  {suspect}"));
                let rest =
                    (suspects.len() > SHOWN).then(|| format!("\n  and {} more", suspects.len() - SHOWN));
                Some(format!(
                    "a trace may hold its sample's sizes as numbers, as from `len(x)` or `int(x.size(0))`; verification \
                     cannot see that, and the engine would be wrong at other shapes, so export the model with torch.export to be sure{}",
                    shown.chain(rest).collect::<String>()
                ))
            }
            _ => None,
        }
    }
}

impl fmt::Display for Assumption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quoted =
            |names: &[String]| names.iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ");
        match self {
            Self::Frozen { name, value, reason } => {
                write!(f, "{name} is frozen at {value}, because {reason}")
            }
            Self::Limited { size, min, max, reason } => {
                write!(f, "{size} is limited to {min}..{max}, because {reason}")
            }
            Self::SizeOfOne { size, least } => write!(
                f,
                "the model is taken to have no branch for {size} below {least}, which torch.export would have dropped"
            ),
            Self::UnrecordedGuards { size } => write!(
                f,
                "the program was saved without its guards, and is assumed to be right for all of the range of {size}"
            ),
            Self::TracedSizes { suspects } => {
                f.write_str("the trace is assumed to hold none of its sample's sizes as a number")?;
                suspects.first().map_or(Ok(()), |first| write!(f, ", though {first}"))
            }
            Self::GeneratedSamples { inputs } => write!(f, "samples were generated for {}", quoted(inputs)),
            Self::ResizedSamples { inputs } => {
                write!(f, "the stored samples were cropped or repeated for {}", quoted(inputs))
            }
            Self::Checked { requirement } => write!(f, "each run of the engine requires {requirement}"),
            Self::Narrowed { what } => write!(f, "{what} is narrowed from f64 to f32"),
        }
    }
}

impl fmt::Display for Suspect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { origin, value, formula } = self;
        if value.fract() == 0.0 { write!(f, "{value}") } else { write!(f, "{}", *value as f32) }?;
        write!(f, " at {origin} may be {formula}")
    }
}
