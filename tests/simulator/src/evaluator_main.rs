//! Computes the networks of recorded plans for the simulated runtime, which asks on standard input.

use std::collections::HashMap;
use std::error::Error;
use std::io::{stdin, stdout};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_bytes::ByteBuf;
use simulator::protocol::{Plan, Port, Question, Recording, send};
use tch2trt::__private::{LIBTORCH, evaluate, from_tch, to_tch};
use tch2trt_network::{Dim, Layer, Network, Tensor, Weights};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() {
    let mut networks = HashMap::new();
    while let Ok((path, question)) = rmp_serde::from_read::<_, (PathBuf, Question)>(stdin().lock()) {
        match question {
            Question::Load => answer(load(&path).map(|(network, plan)| {
                networks.insert(path, network);
                plan
            })),
            Question::Infer(shapes) => answer(infer(&networks[&path], &shapes)),
            Question::Run(inputs) => answer(run(&networks[&path], inputs)),
        }
    }
}

fn answer(result: Result<impl Serialize>) {
    send(stdout().lock(), &result.map_err(|error| error.to_string()));
}

fn load(path: &Path) -> Result<(Network, Plan)> {
    let Recording { definition, settings } = rmp_serde::from_slice(&std::fs::read(path)?)?;
    let symbols = definition.symbols(|input, axis| {
        let all = |at: usize| settings.profiles.iter().map(move |profile| profile[input][at][axis]);
        [all(0).min(), all(1).next(), all(2).max()].map(Option::unwrap)
    });
    let no_oracle =
        |_: &Network, x: &Tensor| Err(tch2trt_network::Error::Invalid(format!("{x:?} is no size")));
    let network = readback::read(&definition, &symbols, &no_oracle)?;

    let ports = |all: &[tch2trt_network::Port]| {
        let port = |port: &tch2trt_network::Port| Port {
            name: port.name.clone(),
            dtype: port.tensor.dtype(),
            shape: port.tensor.shape().iter().map(|size| size.constant().unwrap_or(-1)).collect(),
        };
        all.iter().map(port).collect()
    };
    let mut aliases = Vec::new();
    for update in network.nodes().iter().filter(|node| matches!(node.layer, Layer::CacheUpdate)) {
        let input = network.inputs().iter().find(|port| port.tensor == update.inputs[0]);
        let output = network.outputs().iter().find(|port| port.tensor == update.outputs[0]);
        aliases.extend(input.zip(output).map(|(input, output)| [input.name.clone(), output.name.clone()]));
    }
    let plan = Plan {
        recording: path.into(),
        inputs: ports(network.inputs()),
        outputs: ports(network.outputs()),
        aliases,
        has_control_flow: network
            .nodes()
            .iter()
            .any(|node| matches!(node.layer, Layer::While | Layer::Conditional)),
        settings,
    };
    Ok((network, plan))
}

fn infer(network: &Network, shapes: &[Vec<i64>]) -> Result<Vec<Vec<i64>>> {
    let mut sizes = HashMap::new();
    for (port, shape) in network.inputs().iter().zip(shapes) {
        for (symbol, size) in port.tensor.shape().iter().map(Dim::symbol).zip(shape) {
            if let Some(symbol) = symbol
                && sizes.insert(&symbol.name, *size).is_some_and(|earlier| earlier != *size)
            {
                return Err(format!("the dimensions named {} differ", symbol.name).into());
            }
        }
    }
    let value = |dim: &Dim| dim.evaluate(&|symbol| sizes[&symbol.name]);
    if let Some(unmet) = network.requirements().iter().find(|requirement| value(&requirement.holds()) != 1) {
        return Err(format!("an assertion layer fails: {unmet}").into());
    }
    Ok(network.outputs().iter().map(|port| port.tensor.shape().iter().map(value).collect()).collect())
}

fn run(network: &Network, inputs: Vec<(Vec<i64>, ByteBuf)>) -> Result<Vec<ByteBuf>> {
    let mut tensors = Vec::new();
    for (port, (shape, bytes)) in network.inputs().iter().zip(inputs) {
        tensors.push(to_tch(&LIBTORCH.tensor(&Weights::new(port.tensor.dtype(), &shape, bytes)?)?.copy()?));
    }
    evaluate(network, &tensors)?
        .into_iter()
        .map(|y| Ok(ByteBuf::from(from_tch(y).to_weights()?.bytes())))
        .collect()
}
