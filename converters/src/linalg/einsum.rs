//! Einstein summation, as transposes and matrix products.

use tch2trt_network::converter::*;

use super::diagonals::read_diagonal;
use super::linear::product;
use crate::helpers::axes::order_with_last;

/// A letter, or one of the axes under `...`, counted from the right. Those sort first, and in order.
type Label = i32;

/// A tensor with a label on each axis.
type Term = (Tensor, Vec<Label>);

#[tensorrt_converter("aten::einsum")]
fn einsum(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    args.ignore(&["path"]);
    let equation = args.str("equation")?.replace(' ', "");
    let tensors = args.tensors("tensors")?;
    let (left, right) =
        equation.split_once("->").map_or((&*equation, None), |(left, right)| (left, Some(right)));
    ensure!(left.split(',').count() == tensors.len(), "`equation` does not have {} operands", tensors.len());
    let mut terms = Vec::<Term>::new();
    let mut all = Vec::<Label>::new();
    for (text, x) in left.split(',').zip(tensors) {
        let labels = labels(text, x.rank().saturating_sub(text.replace("...", "").len()));
        ensure!(labels.len() == x.rank(), "`{text}` does not fit {}", x.ty());
        all.extend(&labels);
        terms.push(without_repeats(ctx, (x.clone(), labels))?);
    }
    all.sort_unstable();
    let output = match right {
        Some(text) => labels(text, all.first().map_or(0, |first| (-first).max(0) as usize)),
        None => {
            all.chunk_by(|a, b| a == b).filter(|run| run[0] < 0 || run.len() == 1).map(|run| run[0]).collect()
        }
    };
    contract_all(ctx, terms, &output)
}

/// What `bilinear` decomposes into: three tensors, each of which lacks some axes, multiplied and summed.
#[tensorrt_converter("aten::_trilinear")]
fn trilinear(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    args.ignore(&["unroll_dim"]);
    let rank = (args.tensor("i1")?.rank() + args.ints("expand1")?.len()) as i64;
    let all_but = |name: &str| {
        let dims = args.ints(name)?;
        let kept = (0..rank).filter(|axis| !dims.contains(axis) && !dims.contains(&(axis - rank)));
        Ok(kept.map(|axis| axis as Label).collect::<Vec<_>>())
    };
    let term = |at| Ok((args.tensor(&format!("i{at}"))?.clone(), all_but(&format!("expand{at}"))?));
    let terms = (1..=3).map(term).collect::<Result<Vec<Term>>>()?;
    let output = all_but("sumdim")?;
    contract_all(ctx, terms, &output)
}

fn contract_all(ctx: &mut Context, mut terms: Vec<Term>, output: &[Label]) -> Result<Tensor> {
    let mut result = terms.remove(0);
    while !terms.is_empty() {
        let next = terms.remove(0);
        let needed: Vec<_> = terms.iter().flat_map(|term| &term.1).chain(output).copied().collect();
        result = contract(ctx, result, next, &needed)?;
    }
    let result = summed(ctx, result, output)?;
    arranged(ctx, &result, &output.chunks(1).collect::<Vec<_>>())
}

fn labels(text: &str, unnamed: usize) -> Vec<Label> {
    let letters = |text: &str| text.bytes().map(Label::from).collect::<Vec<_>>();
    match text.split_once("...") {
        Some((before, after)) => {
            [letters(before), (-(unnamed as Label)..0).collect(), letters(after)].concat()
        }
        None => letters(text),
    }
}

/// A letter that labels two axes picks their diagonal.
fn without_repeats(ctx: &mut Context, (x, labels): Term) -> Result<Term> {
    let repeated_label =
        |later: usize| Some([labels[..later].iter().position(|label| *label == labels[later])?, later]);
    let Some(pair) = (0..labels.len()).find_map(repeated_label) else { return Ok((x, labels)) };
    let order = order_with_last(&pair, x.rank());
    let matrices = ctx.permute(&x, &order)?;
    let diagonal = read_diagonal(ctx, &matrices, &0.into())?;
    without_repeats(ctx, (diagonal, order[..x.rank() - 1].iter().map(|&axis| labels[axis]).collect()))
}

/// Multiplies two terms, and sums over the labels that are not `needed` later.
fn contract(ctx: &mut Context, a: Term, b: Term, needed: &[Label]) -> Result<Term> {
    // An axis that is only broadcast takes no part in the product, so it is dropped.
    let narrow_a = without_broadcast(ctx, &a, &b)?;
    let narrow_b = without_broadcast(ctx, &b, &a)?;
    let kept_in_a = [needed, &narrow_b.1].concat();
    let kept_in_b = [needed, &narrow_a.1].concat();
    let a = summed(ctx, narrow_a, &kept_in_a)?;
    let b = summed(ctx, narrow_b, &kept_in_b)?;
    let (shared, rows): (Vec<_>, Vec<_>) = a.1.iter().partition(|label| b.1.contains(label));
    let (batch, inner): (Vec<_>, Vec<_>) = shared.into_iter().partition(|label| needed.contains(label));
    let columns: Vec<_> = b.1.iter().copied().filter(|label| !a.1.contains(label)).collect();
    let left = arranged(ctx, &a, &[&batch, &rows, &inner])?;
    let right = arranged(ctx, &b, &[&batch, &inner, &columns])?;
    let product = product(ctx, &left, &right)?;
    let shape = [sizes(&a, &batch), sizes(&a, &rows), sizes(&b, &columns)].concat();
    Ok((ctx.reshape(&product, &shape)?, [batch, rows, columns].concat()))
}

fn without_broadcast(ctx: &mut Context, term: &Term, other: &Term) -> Result<Term> {
    let stretched = |label: &Label| sizes(term, &[*label])[0] == 1 && sizes(other, &[*label])[0] != 1;
    summed(ctx, term.clone(), &term.1.iter().copied().filter(|label| !stretched(label)).collect::<Vec<_>>())
}

/// Sums over all labels but `kept`.
fn summed(ctx: &mut Context, (x, labels): Term, kept: &[Label]) -> Result<Term> {
    let axes: Vec<_> = (0..x.rank()).filter(|&axis| !kept.contains(&labels[axis])).collect();
    let sum = ctx.reduce(Reduce::Sum, &x, &axes)?;
    Ok((ctx.squeeze(&sum, &axes)?, labels.into_iter().filter(|label| kept.contains(label)).collect()))
}

/// The term with one axis for each group of labels.
fn arranged(ctx: &mut Context, term: &Term, groups: &[&[Label]]) -> Result<Tensor> {
    let order: Vec<_> =
        groups.concat().iter().filter_map(|label| term.1.iter().position(|own| own == label)).collect();
    let x = ctx.permute(&term.0, &order)?;
    ctx.reshape(&x, &groups.iter().map(|group| sizes(term, group).iter().product()).collect::<Vec<_>>())
}

fn sizes((x, own): &Term, labels: &[Label]) -> Vec<Dim> {
    labels.iter().map(|label| x.size(own.iter().position(|own| own == label).unwrap_or(usize::MAX))).collect()
}
