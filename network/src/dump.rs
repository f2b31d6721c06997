//! A network for people to read.

use std::fmt::{self, Write};

use crate::{Layer, Network, Node, Tensor};

/// One line for each input, node, output and requirement.
impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for port in self.inputs() {
            writeln!(f, "{:?} = input {:?}", port.tensor, port.name)?;
        }
        for node in self.nodes() {
            let outputs = node.outputs.iter().map(|x| format!("{x:?}")).collect::<Vec<_>>().join(", ");
            let inputs = node.inputs.iter().map(|x| format!(" %{}", x.id().0)).collect::<String>();
            writeln!(f, "{outputs} = {}{inputs}  # {}", label(node), node.origin.to_string().escape_debug())?;
        }
        for port in self.outputs() {
            writeln!(f, "output {:?} = %{}", port.name, port.tensor.id().0)?;
        }
        self.requirements()
            .iter()
            .try_for_each(|requirement| writeln!(f, "require {}", requirement.to_string().escape_debug()))
    }
}

const DOT_START: &str = "digraph network {\n  node [shape=box];\n";

impl Network {
    /// Whether a file that begins with `start` holds a network as text or in Graphviz's language.
    #[doc(hidden)]
    pub fn is_dump(start: &[u8]) -> bool {
        start.starts_with(b"%0: ") || start.starts_with(DOT_START.as_bytes())
    }

    /// The network in Graphviz's language.
    pub fn to_dot(&self) -> String {
        let quoted = |text: String| {
            format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
        };
        let mut dot = String::from(DOT_START);
        let mut producers = std::collections::HashMap::new();
        let ports = |name: &str| format!("label={}, shape=ellipse", quoted(name.into()));
        let inputs =
            self.inputs().iter().map(|port| (ports(&port.name), &[][..], std::slice::from_ref(&port.tensor)));
        let nodes = self.nodes().iter().map(|node| {
            (
                format!("label={}", quoted(format!("{}\n{}", label(node), node.origin))),
                &node.inputs[..],
                &node.outputs[..],
            )
        });
        let outputs = self
            .outputs()
            .iter()
            .map(|port| (ports(&port.name), std::slice::from_ref(&port.tensor), &[][..]));
        for (index, (attributes, inputs, outputs)) in inputs.chain(nodes).chain(outputs).enumerate() {
            let _ = writeln!(dot, "  n{index} [{attributes}];");
            for x in inputs {
                let _ = writeln!(
                    dot,
                    "  n{} -> n{index} [label={}];",
                    producers[&x.id()],
                    quoted(x.ty().to_string())
                );
            }
            producers.extend(outputs.iter().map(|x: &Tensor| (x.id(), index)));
        }
        dot + "}\n"
    }
}

fn label(node: &Node) -> String {
    match &node.layer {
        Layer::Constant(weights) if weights.count() <= 4 => {
            format!("Constant({:?})", weights.values().map(|value| value.to_f64()).collect::<Vec<_>>())
        }
        Layer::Constant(_) => "Constant".into(),
        other => format!("{other:?}"),
    }
}
