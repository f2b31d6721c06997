//! Code that runs or not, or again, depending on the data.
//!
//! Such a region is walked once, whatever the samples do. Its writes to older tensors are taken back, for the
//! conditional or the loop to carry out with its results. It may make no other change to what is older.

use std::rc::Rc;

use crate::walk::stop::{Result, Stop};
use crate::walk::values::moment::Moment;
use crate::walk::values::value::{Content, List, Placeholder, Slot, Value};

/// The regions that have been entered and not yet left.
#[derive(Default)]
pub(crate) struct Regions {
    /// The innermost comes last.
    open: Vec<Region>,
    /// The lists that have been read inside regions, each with the time of the read.
    list_reads: Vec<(List, Moment)>,
    has_growing_lists: bool,
}

struct Region {
    start: Moment,
    /// The older bases that it has written to, with what they held before.
    writes: Vec<(Rc<Slot>, Content)>,
    /// What it has appended to older lists, if it may.
    appends: Option<Vec<(List, Value)>>,
}

/// The older bases that a region wrote to, with what they held at its end.
pub(crate) type Writes = Vec<(Rc<Slot>, Content)>;

/// Adds to `bases` those of `writes` that it lacks.
pub(crate) fn add_written(bases: &mut Vec<Rc<Slot>>, writes: &Writes) {
    for (base, _) in writes {
        if !bases.iter().any(|seen| Rc::ptr_eq(seen, base)) {
            bases.push(base.clone());
        }
    }
}

impl Regions {
    pub(crate) fn is_inside(&self) -> bool {
        !self.open.is_empty()
    }

    pub(crate) fn enter(&mut self) {
        self.open.push(Region { start: Moment::now(), writes: Vec::new(), appends: None });
    }

    /// Leaves the innermost region, and gives each older base back what it held before.
    pub(crate) fn leave(&mut self) -> Writes {
        let mut writes = self.open.pop().map(|region| region.writes).unwrap_or_default();
        for (base, content) in &mut writes {
            *content = base.content.replace(content.clone());
            base.storage.invalidate_views();
        }
        writes
    }

    /// Saves what a base holds, which is about to be replaced.
    pub(crate) fn note_write(&mut self, base: &Rc<Slot>) {
        if let Some(region) = self.open.last_mut()
            && base.born < region.start
            && !region.writes.iter().any(|(slot, _)| Rc::ptr_eq(slot, base))
        {
            region.writes.push((base.clone(), base.content()));
        }
    }

    /// Refuses `action` on something that is older than the innermost region.
    pub(crate) fn check_is_local(&self, born: Moment, action: &str) -> Result<()> {
        match self.open.last() {
            Some(region) if born < region.start => Err(Stop::unsupported(format!(
                "it {action} in a branch or a loop that is decided only at run time"
            ))),
            _ => Ok(()),
        }
    }

    /// Lets the innermost region append to older lists.
    pub(crate) fn allow_appends(&mut self) {
        if let Some(region) = self.open.last_mut() {
            region.appends = Some(Vec::new());
        }
    }

    /// Holds back the first append of a new tensor to an older list, and says whether it did.
    pub(crate) fn defer_append(&mut self, list: &List, item: &Value) -> bool {
        let Some(Region { start, appends: Some(appends), .. }) = self.open.last_mut() else { return false };
        let is_new = item.tensors().iter().all(|x| x.slot().base().born > *start);
        let is_deferred =
            list.born < *start && is_new && !appends.iter().any(|(seen, _)| Rc::ptr_eq(seen, list));
        if is_deferred {
            appends.push((list.clone(), item.clone()));
        }
        is_deferred
    }

    /// The appends that the innermost region held back. It may make no more.
    pub(crate) fn take_appends(&mut self) -> Vec<(List, Value)> {
        self.open.last_mut().and_then(|region| region.appends.take()).unwrap_or_default()
    }

    /// Appends a placeholder for the `rows` that a finished loop appended to `list`.
    pub(crate) fn append_rows(&mut self, list: &List, rows: Value) -> Result<()> {
        self.check_is_local(list.born, "changes a list")?;
        self.has_growing_lists = true;
        list.change(|items| items.push(Placeholder::Rows(rows).into()));
        Ok(())
    }

    /// Whether any list holds such a placeholder. That spares most models a search of their lists.
    pub(crate) fn has_growing_lists(&self) -> bool {
        self.has_growing_lists
    }

    pub(crate) fn note_read(&mut self, list: &List) {
        if self.is_inside() {
            self.list_reads.push((list.clone(), Moment::now()));
        }
    }

    /// Whether `list` has been read since the innermost region began.
    pub(crate) fn has_read(&self, list: &List) -> bool {
        let Some(region) = self.open.last() else { return false };
        let mut recent = self.list_reads.iter().rev().take_while(|(_, time)| *time > region.start);
        recent.any(|(read, _)| Rc::ptr_eq(read, list))
    }
}
