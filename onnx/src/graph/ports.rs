//! The graph's inputs and outputs. They are the plan's, so one of rank 0 has the shape `[1]`.

use std::collections::HashMap;

use tch2trt_network::{DType, Dim, Network, Point, Port};

use super::{Value, Writer, is_scalar_byte};
use crate::proto::{self, ValueInfoProto};

impl Writer {
    pub(super) fn inputs(&mut self, network: &Network) -> Vec<ValueInfoProto> {
        for Port { name, tensor, .. } in network.inputs() {
            let mut value = if is_scalar_byte(tensor) { self.cast(name, DType::F32) } else { name.clone() };
            if tensor.rank() == 0 {
                value = self.reshape(&value, &[]);
            }
            self.values.insert(tensor.id(), value);
            for (axis, dim) in (0..).zip(tensor.shape()) {
                if let Some(symbol) = dim.symbol() {
                    self.axes.entry(symbol.name.clone()).or_insert((name.clone(), axis));
                }
            }
        }
        network.inputs().iter().map(port_info).collect()
    }

    /// It also gives the values that are to take their outputs' names.
    pub(super) fn outputs(&mut self, network: &Network) -> (Vec<ValueInfoProto>, HashMap<Value, Value>) {
        self.module.clear();
        let guarded = guarded_output(network);
        let mut renamed = HashMap::new();
        for port @ Port { name, tensor, .. } in network.outputs() {
            let mut value = self.value(tensor);
            let is_guarded = guarded.is_some_and(|guarded| guarded.name == *name);
            if is_guarded || tensor.rank() == 0 {
                value = self.in_port_shape(value, port, is_guarded.then_some(network));
            }
            // A value has only one name, so an input, a constant or a repeated output goes through an identity.
            if renamed.contains_key(&value)
                || !self.graphs[0].iter().rev().any(|node| node.output.contains(&value))
            {
                value = self.op("Identity", &[&value], []);
            }
            renamed.insert(value, name.clone());
        }
        (network.outputs().iter().map(port_info).collect(), renamed)
    }

    fn in_port_shape(&mut self, mut value: Value, port: &Port, requirements_of: Option<&Network>) -> Value {
        let dtype = port.tensor.dtype();
        let is_byte = matches!(dtype, DType::U8 | DType::I8);
        if is_byte && port.tensor.rank() > 0 {
            value = self.cast(&value, DType::F32);
        }
        if let Some(network) = requirements_of {
            value = self.unless_unmet(&value, &port.tensor.count(), network.requirements());
        }
        value = self.reshape(&value, &port_shape(port));
        if is_byte { self.cast(&value, dtype) } else { value }
    }
}

/// The output that carries the check of the requirements, if there are any. The smallest costs least, and a state may
/// have to stay in place.
fn guarded_output(network: &Network) -> Option<&Port> {
    let cost = |port: &&Port| {
        let is_state = network.states().iter().any(|state| state.output == port.name);
        (is_state, port.tensor.count().at(Point::Max))
    };
    network.outputs().iter().min_by_key(cost).filter(|_| !network.requirements().is_empty())
}

fn port_shape(port: &Port) -> Vec<Dim> {
    if port.tensor.rank() == 0 { vec![1.into()] } else { port.tensor.shape().to_vec() }
}

fn port_info(port: &Port) -> ValueInfoProto {
    proto::value_info(&port.name, port.tensor.dtype(), &port_shape(port))
}
