//! When to capture a run as a CUDA graph, and when to replay it.

/// What to do with one run.
#[derive(Debug, PartialEq)]
pub(super) enum Action<'a, G> {
    Enqueue,
    Capture,
    Replay(&'a G),
}

/// A graph holds addresses, and the state that TensorRT set up for the shapes of its time. So only the
/// latest run can be replayed, and only after a plain run has let TensorRT finish setting up.
pub(super) struct Replay<G> {
    addresses: Option<Vec<u64>>,
    graph: Option<G>,
    /// Some engines cannot be captured.
    given_up: bool,
}

impl<G> Replay<G> {
    pub(super) fn new(enabled: bool) -> Self {
        Self { addresses: None, graph: None, given_up: !enabled }
    }

    /// Call this when the shapes change, or a run fails.
    pub(super) fn forget(&mut self) {
        self.addresses = None;
        self.graph = None;
    }

    pub(super) fn next(&mut self, addresses: &[u64]) -> Action<'_, G> {
        if self.given_up || self.addresses.as_deref() != Some(addresses) {
            self.addresses = Some(addresses.to_vec());
            self.graph = None;
            return Action::Enqueue;
        }
        self.graph.as_ref().map_or(Action::Capture, Action::Replay)
    }

    /// Takes the outcome of [`Action::Capture`].
    pub(super) fn captured(&mut self, graph: Option<G>) {
        self.given_up = graph.is_none();
        self.graph = graph;
    }
}

#[cfg(test)]
mod tests {
    use super::Action::{Capture, Enqueue};
    use super::*;

    #[test]
    fn a_graph_is_replayed_only_for_the_run_that_it_captured() {
        let mut replay = Replay::new(true);
        assert_eq!(replay.next(&[1, 2]), Enqueue);
        assert_eq!(replay.next(&[1, 2]), Capture);
        replay.captured(Some("first"));
        assert_eq!(replay.next(&[1, 2]), Action::Replay(&"first"));
        assert_eq!(replay.next(&[1, 3]), Enqueue);
        assert_eq!(replay.next(&[1, 2]), Enqueue);
        assert_eq!(replay.next(&[1, 2]), Capture);
        replay.captured(Some("second"));
        replay.forget();
        assert_eq!(replay.next(&[1, 2]), Enqueue);
    }

    #[test]
    fn nothing_is_captured_when_disabled_or_after_a_failure() {
        let mut disabled = Replay::<()>::new(false);
        let mut failed = Replay::<()>::new(true);
        failed.captured(None);
        for _ in 0..3 {
            assert_eq!([disabled.next(&[1]), failed.next(&[1])], [Enqueue, Enqueue]);
        }
    }
}
