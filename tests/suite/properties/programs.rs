//! Random programs that libtorch runs at every size that they are tried at.

use std::fmt;

use fastrand::Rng;
use tch::{CModule, IValue, Tensor};

use crate::support::{Case, SHARES, tensors};

// In a template `X`, `Y` and `Z` are variables, `D` and `E` are axes of `X`, `I` is a small index, `N` a small
// count, `P` an order of the axes, and `K` a truth value.

const OPERATORS: &str = "\
    X.relu() | X.tanh() | X.sigmoid() | X.abs() | -X | X.sin() | torch.gelu(X) | torch.leaky_relu(X, .2)
    X.clamp(-1, N) | X * .5 + I | X * I | torch.rsub(X, N) | X / N | X + Y | X - Y | X * Y.tanh() | X.maximum(Y)
    X + X.size(D) | X / X.numel() | X.add(Y, alpha=2) | torch.where(X > .3, Y, Z) | X.masked_fill(Y < .3, I) | X > .3
    X.to(6) | (X > .3).to(4) | X.type_as(Y > 0) | X.sum([D], K) | X.mean([D, E], K) | X.amax([D], K) | X.sum()
    X.min(D, K)[0] | (X > .3).argmax(D, K) | (X > .3).to(3).argmax(D, K) | (X > .3).any(D) | X.var([D], False, K)
    X.cumsum(D) | X.softmax(D) | X.log_softmax(D) | X.sort(D, K)[0] | X.topk(N, D)[0] | X.tril(I)
    torch.layer_norm(X, [X.size(-1)], None, None, .5) | X.tanh() @ Y.tanh() | X.tanh() @ X.tanh().transpose(-1, -2)
    torch.linear(X, self.w([3, 4]), self.w([3])) | X * self.w([4]) + self.w([4]) | X + self.w([9])[:X.size(-1)]
    torch.conv1d(X, self.w([2, 3, 2]), self.w([2]), [N], [1]) | torch.conv2d(X, self.w([3, 2, 1, 2]), None, [N], [1])
    torch.max_pool2d(X, [2], [N], [1], [1], K) | torch.avg_pool1d(X, [2], [N], [1], K)
    torch.adaptive_avg_pool1d(X, [N]) | torch.upsample_nearest1d(X, None, [2.])
    torch.cat([X, Y], D) | torch.cat([X, X * 2], D) | torch.stack([X, Y], D) | X.flip([D]) | X.roll([I], [D])
    X.repeat_interleave(N, D) | X.tile([N, 1]) | torch.pad(X, [N, I]) | torch.pad(X, [1, N], 'replicate') | X.clone()
    X.index_select(D, torch.tensor([N - 1, 0])) | X.gather(D, (X > .3).to(4)) | X[torch.tensor([I, 0])]
    torch.zeros_like(X) | torch.ones(X.size()) | torch.arange(X.size(D)) | self.w([N, 4]) | X.new_full([X.size(D), N], I)";

const VIEWS: &str = "\
    X.transpose(D, E) | X.permute(P) | X.movedim(D, E) | X.t() | X.select(D, I) | X.slice(D, I) | X.slice(D, None, I)
    X.slice(D, I, None, N) | X.slice(D, 0, X.size(E)) | X.slice(D, X.size(D) // 2) | X.narrow(D, I, N) | X[..., ::2]
    X.unsqueeze(D) | X.squeeze(D) | X[None] | X.flatten(D) | X.flatten() | X.view([-1]) | X.reshape([X.size(D), -1])
    X.view([-1, X.size(-1)]) | X.reshape([-1, 2]) | X.unflatten(D, [-1, N]) | X.reshape_as(Y) | X.contiguous()
    X.expand_as(Y) | X[None].expand([N] + X.size()) | X.chunk(2, D)[I] | X.split(N, D)[I] | X.unbind(D)[I]
    X.diagonal(I, D, E) | X.unfold(D, 2, 2) | X.detach() | X.type_as(Y)";

// A source is cloned, because libtorch leaves a write undefined when it overlaps what it reads.
const WRITES: &str = "\
    X.add_(N) | X.mul_(I) | X.neg_() | X.relu_() | X.tanh_() | X.zero_() | X.fill_(I) | X.clamp_(-1, 1)
    X.add_(Y.clone()) | X.mul_(Y.tanh()) | X.copy_(Y.clone()) | X.copy_(X.flip([D])) | X.masked_fill_(Y > .3, I)
    X.select(D, I).add_(N) | X.slice(D, I, None, N).mul_(2) | X.index_fill_(D, torch.tensor([0]), I) | X.cumsum_(D)
    X.index_put_([torch.tensor([I])], Y.sum().to(X.dtype)) | X.triu_(I) | X.unsqueeze_(D) | X.transpose_(D, E)";

const SIZES: [&str; 10] = ["1", "2", "3", "4", "4", "6", "1..4", "2..6", "3..5", "1..7"];

#[derive(Clone)]
pub struct Program {
    shapes: String,
    /// Each variable's name and expression.
    steps: Vec<(String, String)>,
    results: Vec<String>,
}

impl Program {
    pub fn random(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let sizes = &SIZES[..if random.u8(..3) == 0 { 6 } else { SIZES.len() }];
        let axes: Vec<_> = (0..random.usize(1..=4)).map(|_| sizes[random.usize(..sizes.len())]).collect();
        let (tail, dtype) =
            (&axes[random.usize(..axes.len())..], ["", "", ":i32", ":i64", ":bool"][random.usize(..5)]);
        let shapes = format!("{} {}{dtype}", axes.join("x"), tail.join("x"));
        let mut program = Self { shapes, steps: Vec::new(), results: vec!["a".into(), "b".into()] };
        let (length, mut values) = (random.usize(3..=10), program.values().unwrap());
        while program.steps.len() < length {
            let (mut longer, name) = (program.clone(), format!("v{}", program.steps.len()));
            longer.steps.push((name.clone(), program.expression(&values, random)));
            longer.results.push(name);
            if let Some(more) = longer.values() {
                (program, values) = (longer, more);
            }
        }
        // What is no result can be fused away.
        let last = program.results.pop();
        program.results.retain(|_| random.bool());
        program.results.extend(last);
        program
    }

    /// `values` are those of the results.
    fn expression(&self, values: &[Tensor], random: &mut Rng) -> String {
        let family = [OPERATORS, OPERATORS, VIEWS, VIEWS, WRITES][random.usize(..5)];
        let templates: Vec<_> = family.split(['|', '\n']).map(str::trim).collect();
        let x = if random.bool() { values.len() - 1 } else { random.usize(..values.len()) };
        let rank = values[x].dim().max(1) as i64;
        let mut order: Vec<_> = (0..rank).collect();
        random.shuffle(&mut order);
        let fillings = [
            ("X", self.results[x].clone()),
            ("Y", self.results[random.usize(..values.len())].clone()),
            ("Z", self.results[random.usize(..values.len())].clone()),
            ("D", random.i64(-rank..rank).to_string()),
            ("E", random.i64(-rank..rank).to_string()),
            ("I", random.i64(-2..=2).to_string()),
            ("N", random.i64(1..=3).to_string()),
            ("P", format!("{order:?}")),
            ("K", ["True", "False"][random.usize(..2)].into()),
        ];
        let fill = |piece: &str| {
            let word = piece.trim_end_matches(|c: char| !c.is_alphanumeric());
            let filling = fillings.iter().find(|(letter, _)| *letter == word);
            filling.map_or(piece.to_owned(), |(_, text)| piece.replace(word, text))
        };
        templates[random.usize(..templates.len())]
            .split_inclusive(|c: char| !c.is_alphanumeric())
            .map(fill)
            .collect()
    }

    /// The results at the largest sizes.
    fn values(&self) -> Option<Vec<Tensor>> {
        self.runs()?.pop()
    }

    /// Whether two variables share memory at one size and not at another, as `reshape` allows where a size is 1.
    pub fn sharing_varies(&self) -> bool {
        let names = self.steps.iter().map(|(name, _)| name.clone());
        let all = Self { results: names.chain(["a".into(), "b".into()]).collect(), ..self.clone() };
        let sharing = |values: &Vec<Tensor>| {
            let start = |x: &Tensor| Some(x.f_as_strided([1], [1], 0).ok()?.data_ptr());
            let starts: Vec<_> = values.iter().map(start).collect();
            starts.iter().map(|own| starts.iter().position(|other| other == own)).collect::<Vec<_>>()
        };
        all.runs().is_some_and(|runs| runs.iter().any(|run| sharing(run) != sharing(&runs[0])))
    }

    /// The results at each size, unless libtorch rejects the program at one or they are unwieldy.
    fn runs(&self) -> Option<Vec<Vec<Tensor>>> {
        let case = self.case();
        let module = CModule::load(case.file.path()).ok()?;
        let run = |share| {
            let inputs: Vec<_> = case.inputs(share).into_iter().map(IValue::Tensor).collect();
            let values = tensors(module.forward_is(&inputs).ok()?);
            values.iter().all(|x| x.numel() <= 5000 && x.dim() <= 6).then_some(values)
        };
        SHARES.into_iter().map(run).collect()
    }

    /// The valid programs that have one step or one result fewer.
    pub fn simpler(&self) -> impl Iterator<Item = Self> {
        let without_step = (0..self.steps.len()).rev().map(|index| {
            let mut program = self.clone();
            let (name, _) = program.steps.remove(index);
            program.results.retain(|result| *result != name);
            program
        });
        let without_result = (0..self.results.len()).map(|index| {
            let mut program = self.clone();
            program.results.remove(index);
            program
        });
        without_step
            .chain(without_result)
            .filter(|program| !program.results.is_empty() && program.values().is_some())
    }

    pub fn case(&self) -> Case {
        Case::new(&self.shapes, &self.body())
    }

    fn body(&self) -> String {
        let steps: String =
            self.steps.iter().map(|(name, expression)| format!("{name} = {expression}\n")).collect();
        format!("{steps}return [{}]", self.results.join(", "))
    }
}

/// As a row of the converters' tables.
impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({:?}, {:?})", self.shapes, self.body())
    }
}
