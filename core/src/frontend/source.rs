//! The Python line that a node came from.

use crate::host::Data;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Source {
    /// Such as `model.py:41`.
    pub(crate) line: String,
    /// The line is PyTorch's own, so the user would rather hear of its caller.
    pub(crate) in_torch: bool,
    /// `torch.jit.trace` recorded the node.
    pub(crate) is_traced: bool,
}

impl Source {
    pub(super) fn read(data: Data) -> Option<Self> {
        let [file, line, text] = data.into_fields()?;
        let own = Self::new(&file.into_string()?, line.into_index()?)?;
        let text = text.into_string()?;
        let source = if own.in_torch { Self::in_stack(&text).unwrap_or(own) } else { own };
        Some(Self { is_traced: text.contains("_trace.py("), ..source })
    }

    /// The innermost of the user's frames in a trace's stack, whose lines read `path(41): function`.
    fn in_stack(stack: &str) -> Option<Self> {
        let frames = stack.lines().take_while(|frame| !frame.contains("torch/jit/_trace.py"));
        let sources = frames.filter_map(|frame| {
            let (file, line) = frame.rsplit_once("): ")?.0.rsplit_once('(')?;
            Self::new(file, line.parse().ok()?)
        });
        sources.into_iter().find(|source| !source.in_torch)
    }

    /// The innermost of the user's frames in a Python traceback, or else the innermost of all.
    pub(super) fn of_traceback(traceback: &str) -> Option<Self> {
        let frames = || traceback.lines().rev().filter_map(Self::of_frame);
        frames().find(|source| !source.in_torch).or_else(|| frames().next())
    }

    /// Reads `File "path", line 41`.
    pub(super) fn of_frame(frame: &str) -> Option<Self> {
        let (file, rest) = frame.split_once("File \"")?.1.split_once("\", line ")?;
        Self::new(file, rest.split(',').next()?.parse().ok()?)
    }

    fn new(file: &str, line: usize) -> Option<Self> {
        let mut parts = file.rsplit(['/', '\\']);
        let name = parts.next().filter(|name| !name.is_empty() && !name.starts_with("<eval"))?;
        let in_torch = parts.take_while(|part| !part.ends_with("-packages")).any(|part| part == "torch");
        Some(Self { line: format!("{name}:{line}"), in_torch, is_traced: false })
    }
}
