//! What is known about one piece of memory: how often it has been written to, and what else it may be.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

use super::value::Slot;

/// The alias state that a base and all its views share.
#[derive(Default)]
pub(crate) struct Storage {
    version: Cell<u64>,
    /// The storages that are this very memory or not, depending on the data or on the sizes.
    may_alias: RefCell<Vec<Weak<Storage>>>,
    is_clobbered: Cell<bool>,
    /// Whether an operator has read it that gives a view or a copy, depending on the strides.
    pub(crate) may_be_copied: Cell<bool>,
    /// The last such view that was written through, which with other strides would have left the rest as it was.
    pub(crate) written_through: RefCell<Option<Weak<Slot>>>,
}

impl Storage {
    /// The number of times that its content has been replaced.
    pub(crate) fn version(&self) -> u64 {
        self.version.get()
    }

    /// Whether a storage that it may alias has been written to, which leaves its own content undetermined.
    pub(crate) fn is_clobbered(&self) -> bool {
        self.is_clobbered.get()
    }

    /// Records a write, which makes its views stale and clobbers all that it may alias.
    pub(crate) fn record_write(&self) {
        for alias in self.aliases() {
            alias.is_clobbered.set(true);
        }
        self.invalidate_views();
    }

    /// Makes each view compute its content again when it is next read.
    pub(crate) fn invalidate_views(&self) {
        self.version.update(|version| version + 1);
    }

    /// Records that it may be `source`, and so anything that `source` may be.
    pub(crate) fn add_may_alias(self: &Rc<Self>, source: &Rc<Self>) {
        for alias in source.aliases().iter().chain([source]).filter(|alias| !Rc::ptr_eq(alias, self)) {
            self.may_alias.borrow_mut().push(Rc::downgrade(alias));
            alias.may_alias.borrow_mut().push(Rc::downgrade(self));
        }
    }

    fn aliases(&self) -> Vec<Rc<Self>> {
        self.may_alias.borrow().iter().filter_map(Weak::upgrade).collect()
    }
}
