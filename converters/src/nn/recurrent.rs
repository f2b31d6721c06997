//! LSTM, GRU and plain RNN layers, as TensorRT's loops.

use tch2trt_network::converter::*;

use super::packing;
use crate::helpers::arguments::refuse_training;
use crate::helpers::arithmetic::lerp;

/// The weights of one layer in one direction.
struct Cell<'a> {
    op: &'a str,
    input: (&'a Tensor, Option<&'a Tensor>),
    hidden: (&'a Tensor, Option<&'a Tensor>),
    projection: Option<&'a Tensor>,
}

#[tensorrt_converter("aten::lstm", "aten::gru", "aten::rnn_tanh", "aten::rnn_relu")]
fn sequence(ctx: &mut Context, args: &Args) -> Result<Vec<Tensor>> {
    let dropout = args.float("dropout")?;
    let train = args.bool("train")?;
    if train && dropout > 0.0 {
        return refuse_training("train");
    }

    let layers = args.int("num_layers")? as usize;
    let directions = 1 + usize::from(args.bool("bidirectional")?);
    let initial = args.tensors("hx")?;
    let parameters = args.tensors("params")?;
    let biased = args.bool("has_biases")?;
    let each = parameters.len() / (layers * directions).max(1);
    let needed = if biased { 4 } else { 2 };
    ensure!(each >= needed, "`params` is too short");

    let (mut x, time, live) = match args.optional("batch_sizes", Args::tensor)? {
        Some(sizes) => {
            let live = packing::live(ctx, sizes, &sizes.count().bounds().1.into(), &initial[0].size(1))?;
            (packing::unpacked(ctx, args.tensor("data")?, &live, 0.into())?, 0, Some(live))
        }
        None => (args.tensor("input")?.clone(), usize::from(args.bool("batch_first")?), None),
    };
    let mut finals = vec![Vec::new(); initial.len()];
    for layer in 0..layers {
        let mut outputs = Vec::new();
        for direction in 0..directions {
            let index = layer * directions + direction;
            let own = &parameters[index * each..][..each];
            let pair = |at: usize| (own[at], biased.then(|| own[at + 2]));
            let cell =
                Cell { op: args.op(), input: pair(0), hidden: pair(1), projection: own.get(needed).copied() };
            let state =
                initial.iter().map(|all| ctx.pick(all, 0, index as i64)).collect::<Result<Vec<_>>>()?;
            let from_input = ctx.linear(&x, cell.input.0, cell.input.1)?;
            let along = Along { axis: time, reverse: direction == 1 };
            let (state, hidden) = cell.run(ctx, &from_input, along, &state, live.as_ref())?;
            outputs.push(hidden);
            finals.iter_mut().zip(state).for_each(|(all, last)| all.push(last));
        }
        x = ctx.concat(&outputs, 2)?;
    }
    let x = live.map_or(Ok(x.clone()), |live| packing::packed(ctx, &x, &live));
    std::iter::once(x).chain(finals.iter().map(|all| ctx.stack(all, 0))).collect()
}

#[tensorrt_converter("aten::lstm_cell", "aten::gru_cell", "aten::rnn_tanh_cell", "aten::rnn_relu_cell")]
fn one_step(ctx: &mut Context, args: &Args) -> Result<Vec<Tensor>> {
    let pair = |weight, bias| Ok((args.tensor(weight)?, args.optional(bias, Args::tensor)?));
    let cell =
        Cell { op: args.op(), input: pair("w_ih", "b_ih")?, hidden: pair("w_hh", "b_hh")?, projection: None };
    let from_input = ctx.linear(args.tensor("input")?, cell.input.0, cell.input.1)?;
    cell.step(ctx, &from_input, &args.tensors("hx")?.into_iter().cloned().collect::<Vec<_>>())
}

impl Cell<'_> {
    /// The last state, and the hidden state at each step. A sequence keeps its state where it is not `live`.
    fn run(
        &self,
        ctx: &mut Context,
        from_input: &Tensor,
        along: Along,
        state: &[Tensor],
        live: Option<&Tensor>,
    ) -> Result<(Vec<Tensor>, Tensor)> {
        let width = from_input.size(2);
        let marks = live.map(|live| ctx.unsqueeze(live, 2)).transpose()?;
        let scanned = ctx.concat(&[from_input].into_iter().chain(&marks).collect::<Vec<_>>(), 2)?;
        ctx.scan(&scanned, along, state, |ctx, now, state| {
            let mut next = ctx.narrow(now, 1, 0, &width).and_then(|now| self.step(ctx, &now, state))?;
            if live.is_some() {
                let live = ctx.narrow(now, 1, &width, 1)?;
                next = next
                    .iter()
                    .zip(state)
                    .map(|(new, old)| ctx.select(&live, new, old))
                    .collect::<Result<_>>()?;
            }
            Ok((next.clone(), next[0].clone()))
        })
    }

    /// The next state, given the input's share of the gates.
    fn step(&self, ctx: &mut Context, from_input: &Tensor, state: &[Tensor]) -> Result<Vec<Tensor>> {
        ensure!(state.len() == 1 + usize::from(self.op.contains("lstm")), "`hx` has {} tensors", state.len());
        let from_hidden = ctx.linear(&state[0], self.hidden.0, self.hidden.1)?;
        let sum = ctx.add(from_input, &from_hidden)?;
        let width = state[state.len() - 1].size(1);
        let part =
            |ctx: &mut Context, gates: &Tensor, index: i64| ctx.narrow(gates, 1, &width * index, &width);
        let gate = |ctx: &mut Context, index, activation| {
            part(ctx, &sum, index).and_then(|x| ctx.activation(&x, activation))
        };
        Ok(match self.op.trim_end_matches("_cell") {
            "aten::lstm" => {
                let input_gate = gate(ctx, 0, Activation::Sigmoid)?;
                let forget_gate = gate(ctx, 1, Activation::Sigmoid)?;
                let candidate = gate(ctx, 2, Activation::Tanh)?;
                let output_gate = gate(ctx, 3, Activation::Sigmoid)?;
                let kept = ctx.mul(forget_gate, &state[1])?;
                let written = ctx.mul(input_gate, candidate)?;
                let cell_state = ctx.add(kept, written)?;
                let activated = ctx.activation(&cell_state, Activation::Tanh)?;
                let hidden = ctx.mul(output_gate, activated)?;
                vec![
                    self.projection.map_or(Ok(hidden.clone()), |weight| ctx.linear(&hidden, weight, None))?,
                    cell_state,
                ]
            }
            "aten::gru" => {
                let reset = gate(ctx, 0, Activation::Sigmoid)?;
                let update_gate = gate(ctx, 1, Activation::Sigmoid)?;
                let new = part(ctx, from_input, 2)?;
                let old = part(ctx, &from_hidden, 2)?;
                let old = ctx.mul(reset, old)?;
                let candidate = ctx.add(new, old)?;
                let candidate = ctx.activation(&candidate, Activation::Tanh)?;
                vec![lerp(ctx, &candidate, &state[0], update_gate)?]
            }
            "aten::rnn_tanh" => vec![ctx.activation(&sum, Activation::Tanh)?],
            _ => vec![ctx.activation(&sum, Activation::Relu)?],
        })
    }
}
