//! Random programs that libtorch runs on every feed that they are tried on.

use std::fmt;

use fastrand::Rng;
use tch::{CModule, IValue, Kind, Tensor};
use tch2trt::Options;
use tempfile::NamedTempFile;

use super::inputs::{FEEDS, Input, OPTIONAL, Values};
use super::templates::{FACTORS, OPERATORS, THEMES, VIEWS, WRITES};
use crate::support::{script, tensors};

const MOST_ELEMENTS: usize = 5000;
const HIGHEST_RANK: usize = 6;
const MOST_HALVINGS: i64 = 12;
/// A larger operand would magnify the last step's rounding past the tolerance.
const LARGEST_OPERAND: f64 = 100.0;

#[derive(Clone)]
pub struct Program {
    pub seed: u64,
    pair: [Input; 2],
    steps: Vec<Step>,
    results: Vec<String>,
}

#[derive(Clone)]
struct Step {
    name: String,
    /// Lines that assign to `name`.
    code: String,
    is_view: bool,
}

/// What the generator knows of a variable.
struct Variable {
    name: String,
    rank: usize,
    is_float: bool,
    /// Finite and moderate on every feed. TensorRT promises nothing of what follows from a NaN.
    is_operand: bool,
    is_exact: bool,
}

impl Program {
    pub fn random(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let (mut program, mut runs) = loop {
            let pair = Input::random_pair(random);
            let program = Self { seed, pair, steps: Vec::new(), results: vec!["a".into(), "b".into()] };
            if let Some(runs) = program.runs() {
                break (program, runs);
            }
        };
        let length = random.usize(3..=10);
        let theme = THEMES[random.usize(..THEMES.len())];
        let families = [OPERATORS, OPERATORS, VIEWS, VIEWS, WRITES, theme, theme];
        // Whether each variable is an input or a view of one, with no write so far.
        let mut untouched = vec![true; 2];
        while program.steps.len() < length {
            let variables = program.variables(&runs, &untouched);
            let family = families[random.usize(..families.len())];
            let name = format!("v{}", program.steps.len());
            let Some(code) = fill(family, &name, &variables, random) else { continue };
            let reads_exact = variables.iter().all(|x| x.is_exact || !has_word(&code, &x.name));
            let mut longer = program.clone();
            longer.steps.push(Step { name: name.clone(), code, is_view: family == VIEWS });
            longer.results.push(name);
            // A write can leave nothing to go on with.
            let Some(more) = longer.runs().filter(|runs| runs.iter().all(|run| is_moderate(&run[0]))) else {
                continue;
            };
            if family == WRITES {
                untouched.fill(false);
            }
            untouched.push(family == VIEWS && reads_exact);
            program = longer;
            runs = more;
        }
        // A value that is not an output can be fused away.
        let last = program.results.pop();
        program.results.retain(|_| random.bool());
        program.results.extend(last);
        program
    }

    fn variables(&self, runs: &[Vec<Tensor>], untouched: &[bool]) -> Vec<Variable> {
        let variable = |(index, name): (usize, &String)| {
            let is_float = runs[0][index].is_floating_point();
            Variable {
                name: name.clone(),
                rank: runs[0][index].dim(),
                is_float,
                is_operand: runs.iter().all(|run| is_moderate(&run[index])),
                is_exact: untouched[index] || !is_float,
            }
        };
        self.results.iter().enumerate().map(variable).collect()
    }

    pub fn inputs(&self) -> Vec<Input> {
        let used =
            OPTIONAL.iter().filter(|(name, ..)| self.steps.iter().any(|step| has_word(&step.code, name)));
        let optional = used.map(|&(name, axes, values)| Input { name, axes: axes.to_vec(), values });
        self.pair.iter().cloned().chain(optional).collect()
    }

    /// New tensors each time, since the program may write to them.
    pub fn feed(&self, feed: usize) -> Vec<Tensor> {
        self.inputs().iter().map(|input| input.tensor(self.seed, feed)).collect()
    }

    pub fn describe_feed(&self, feed: usize) -> String {
        let sizes: Vec<_> = self.inputs().iter().map(|input| input.sizes(self.seed, feed)).collect();
        format!("feed {feed}, of the shapes {sizes:?}")
    }

    pub fn options(&self) -> Options {
        self.inputs()
            .iter()
            .fold(Options::new(), |options, input| options.shape(input.to_string().parse().unwrap()))
    }

    /// The body of `forward`.
    pub fn body(&self) -> String {
        self.body_with(|step| step.code.clone())
    }

    fn body_with(&self, code: impl Fn(&Step) -> String) -> String {
        format!("{}return [{}]", self.steps.iter().map(code).collect::<String>(), self.results.join(", "))
    }

    pub fn script(&self) -> NamedTempFile {
        self.script_of(&self.body())
    }

    fn script_of(&self, body: &str) -> NamedTempFile {
        let inputs = self.inputs();
        let parameters: Vec<_> = inputs.iter().map(|input| format!("{}: Tensor", input.name)).collect();
        let numbers = inputs.iter().filter(|input| input.values == Values::Number);
        let lengths: String =
            numbers.map(|Input { name, .. }| format!("{name} = {name}.size(0)\n")).collect();
        script(&parameters.join(", "), &(lengths + body))
    }

    /// The results on each feed, unless libtorch rejects the program on one or they are unwieldy.
    pub fn runs(&self) -> Option<Vec<Vec<Tensor>>> {
        let module = CModule::load(self.script().path()).ok()?;
        let is_handy = |x: &Tensor| x.numel() <= MOST_ELEMENTS && x.dim() <= HIGHEST_RANK;
        (0..FEEDS).map(|feed| self.run(&module, feed).filter(|values| values.iter().all(is_handy))).collect()
    }

    fn run(&self, module: &CModule, feed: usize) -> Option<Vec<Tensor>> {
        let inputs: Vec<_> = self.feed(feed).into_iter().map(IValue::Tensor).collect();
        module.forward_is(&inputs).ok().map(tensors)
    }

    /// The results on one feed when every float is off by up to `share` of itself, in a way that `trial` picks.
    pub fn run_with_noise(&self, feed: usize, share: f64, trial: u32) -> Option<Vec<Tensor>> {
        let noise = |x: &str| {
            let rate = x.bytes().fold(f64::from(trial) * 0.731, |rate, byte| rate + f64::from(byte).sqrt());
            format!(
                "if {x}.is_floating_point() and not (0 in {x}.stride()):\n  \
                 {x}.mul_(torch.arange(1, {x}.numel() + 1).mul({rate:?}).sin().reshape({x}.size()) * {share:?} + 1)\n"
            )
        };
        let steps = self.body_with(|step| {
            if step.is_view { step.code.clone() } else { step.code.clone() + &noise(&step.name) }
        });
        let file = self.script_of(&(noise("a") + &noise("b") + &steps));
        self.run(&CModule::load(file.path()).unwrap(), feed)
    }

    /// Whether two variables share memory at one size and not at another, as `reshape` allows where a size is 1.
    pub fn sharing_varies(&self) -> bool {
        let names = self.steps.iter().map(|step| step.name.clone());
        let all = Self { results: names.chain(["a".into(), "b".into()]).collect(), ..self.clone() };
        let sharing = |values: &Vec<Tensor>| {
            let start = |x: &Tensor| Some(x.f_as_strided([1], [1], 0).ok()?.data_ptr());
            let starts: Vec<_> = values.iter().map(start).collect();
            starts.iter().map(|own| starts.iter().position(|other| other == own)).collect::<Vec<_>>()
        };
        let Some(mut runs) = all.runs() else { return false };
        // An empty tensor has no memory to compare.
        runs.retain(|run| run[run.len() - 2..].iter().all(|input| input.numel() > 0));
        runs.iter().any(|run| sharing(run) != sharing(&runs[0]))
    }

    /// The valid programs that have one step or one result fewer, or that end a step sooner.
    pub fn simpler(&self) -> impl Iterator<Item = Self> {
        let without_step = (0..self.steps.len()).rev().map(|index| {
            let mut program = self.clone();
            let step = program.steps.remove(index);
            program.results.retain(|result| *result != step.name);
            if program.results.is_empty() {
                program.results.extend(program.steps.last().map(|last| last.name.clone()));
            }
            program
        });
        let without_result = (0..self.results.len()).map(|index| {
            let mut program = self.clone();
            program.results.remove(index);
            program
        });
        without_step
            .chain(without_result)
            .filter(|program| !program.results.is_empty() && program.runs().is_some())
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shapes: Vec<_> = self.inputs().iter().map(Input::to_string).collect();
        write!(f, "({:?}, {:?})", shapes.join(" "), self.body())
    }
}

fn is_moderate(x: &Tensor) -> bool {
    x.numel() == 0 || x.to_kind(Kind::Float).abs().max().double_value(&[]) <= LARGEST_OPERAND
}

fn ends_word(c: char) -> bool {
    !c.is_alphanumeric()
}

/// A method of that name does not count.
fn has_word(code: &str, word: &str) -> bool {
    code.replace(&format!(".{word}("), "").split(ends_word).any(|each| each == word)
}

/// Code that assigns to `name` by one of `family`'s templates, unless that needs a variable of a kind that is lacking.
fn fill(family: &str, name: &str, variables: &[Variable], random: &mut Rng) -> Option<String> {
    let templates: Vec<_> = family.split(['|', '\n']).map(str::trim).collect();
    let template = templates[random.usize(..templates.len())];
    let mut pick = |suits: fn(&Variable) -> bool, prefers_latest: bool| {
        let suitable: Vec<_> = variables.iter().filter(|x| x.is_operand && suits(x)).collect();
        if prefers_latest && random.bool() { suitable.last().copied() } else { random.choice(suitable) }
    };
    let operands = [
        ("X", pick(|_| true, true)),
        ("F", pick(|x| x.is_float, true)),
        ("Q", pick(|x| x.is_exact, true)),
        ("Y", pick(|_| true, false)),
        ("Z", pick(|_| true, false)),
        ("R", pick(|x| x.is_exact, false)),
    ];
    let float = operands[1].1?;
    let used = operands.into_iter().filter(|(word, _)| has_word(template, word));
    let used: Vec<_> = used.map(|(word, x)| Some((word, x?))).collect::<Option<_>>()?;
    let rank = used.first().map_or(1, |(_, x)| x.rank.max(1)) as i64;
    let mut order: Vec<_> = (0..rank).collect();
    random.shuffle(&mut order);
    let float_of_rank = |rank: usize| match float.rank.checked_sub(rank) {
        Some(surplus) => format!("{}.flatten(0, {surplus})", float.name),
        None => format!("{}{}", float.name, "[None]".repeat(rank - float.rank)),
    };
    let mut fillings = vec![
        ("V", name.to_owned()),
        ("F3", float_of_rank(3)),
        ("F4", float_of_rank(4)),
        ("F5", float_of_rank(5)),
        ("D", random.i64(-rank..rank).to_string()),
        ("E", random.i64(-rank..rank).to_string()),
        ("P", format!("{order:?}")),
        ("I", random.i64(-2..=2).to_string()),
        ("N", random.i64(1..=3).to_string()),
        ("H", random.i64(2..=MOST_HALVINGS).to_string()),
        ("K", ["True", "False"][random.usize(..2)].into()),
        ("S", format!("{:?}", FACTORS[random.usize(..FACTORS.len())])),
        ("T", format!("{:?}", FACTORS[random.usize(..FACTORS.len())])),
    ];
    fillings.extend(used.iter().map(|(word, x)| (*word, x.name.clone())));
    let fill_word = |piece: &str| {
        let word = piece.trim_end_matches(ends_word);
        let filling = fillings.iter().find(|(own, _)| *own == word);
        filling.map_or(piece.to_owned(), |(_, text)| piece.replace(word, text))
    };
    let statements = if template.ends_with(';') { template.to_owned() } else { format!("V = {template};") };
    Some(statements.replace(';', "\n").split_inclusive(ends_word).map(fill_word).collect())
}
