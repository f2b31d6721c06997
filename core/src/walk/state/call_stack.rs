//! Where in the model's code the walk is.

use std::rc::Rc;

use tch2trt_network::Origin;

use crate::frontend::{Node, Source};
use crate::walk::values::value::Object;

/// The nodes and the methods that have been entered and not yet left.
#[derive(Default)]
pub(crate) struct CallStack {
    current: Scope,
    outer: Vec<Scope>,
    /// Whether the current `nn.TransformerEncoder` has asked where its padding is.
    asked_for_padding: bool,
}

#[derive(Clone, Default)]
struct Scope {
    module: Rc<str>,
    /// The innermost line of the user's own code.
    caller: Option<Source>,
    /// Whether the innermost method is one of `nn.TransformerEncoder` itself.
    in_encoder: bool,
}

impl CallStack {
    /// The path of the innermost module.
    pub(crate) fn module(&self) -> &str {
        &self.current.module
    }

    /// Enters `node`, and says where it is. A line of the user's own code is preferred to one of PyTorch's.
    pub(crate) fn enter_node(&mut self, node: &Node) -> Origin {
        let own = node.source.as_ref();
        let caller = own.filter(|own| !own.in_torch).or(self.current.caller.as_ref());
        let module = node.module.as_ref().unwrap_or(&self.current.module);
        let mut origin = Origin::new(&node.kind, &**module, caller.or(own).map(|source| source.line.clone()));
        origin.node = node.number;
        self.push(Scope {
            module: module.clone(),
            caller: caller.cloned(),
            in_encoder: self.current.in_encoder,
        });
        origin
    }

    pub(crate) fn leave_node(&mut self) {
        self.pop();
    }

    pub(crate) fn enter_method(&mut self, object: &Object) {
        self.push(Scope {
            module: object.path.as_ref().unwrap_or(&self.current.module).clone(),
            caller: self.current.caller.clone(),
            // A subclass has another name, and this attribute all the same.
            in_encoder: object.attributes.borrow().contains_key("use_nested_tensor"),
        });
    }

    pub(crate) fn leave_method(&mut self) {
        if self.current.in_encoder {
            self.asked_for_padding = false;
        }
        self.pop();
    }

    pub(crate) fn in_encoder(&self) -> bool {
        self.current.in_encoder
    }

    pub(crate) fn note_asked_for_padding(&mut self) {
        self.asked_for_padding = true;
    }

    /// Whether the encoder has asked where its padding is since this was last called.
    pub(crate) fn take_asked_for_padding(&mut self) -> bool {
        std::mem::take(&mut self.asked_for_padding)
    }

    fn push(&mut self, scope: Scope) {
        self.outer.push(std::mem::replace(&mut self.current, scope));
    }

    fn pop(&mut self) {
        self.current = self.outer.pop().unwrap_or_default();
    }
}
