//! Makes guards of what a program declares about its inputs, and of the conditions that export recorded.

use std::collections::HashMap;

use super::parser::{self, Reference};
use super::{ASSUMED_MINIMUM, Freedom, Function, Guard, Guards, Range, Term, TermId, Terms, Variable};

/// A guard that has one of these is about how an input lies in memory, which changes no value.
const ABOUT_LAYOUT: [&str; 3] = [".stride()[", ".storage_offset()", "IsNonOverlappingAndDenseIndicator("];
/// The characters of a guard that a message shows.
const LONGEST_TEXT: usize = 160;

/// A condition's text, as a message shows it.
pub(crate) fn abridged(text: &str) -> String {
    match text.char_indices().nth(LONGEST_TEXT) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

/// A tensor or a dynamic integer among the arguments.
pub(in crate::frontend) struct Leaf<'a> {
    pub(in crate::frontend) path: &'a str,
    /// Its name in the graph, which export makes from its path.
    pub(in crate::frontend) placeholder: &'a str,
    /// Its position among all the leaves of the arguments, constants included.
    pub(in crate::frontend) position: usize,
    pub(in crate::frontend) is_integer: bool,
    /// One for each axis, or one for an integer.
    pub(in crate::frontend) declarations: Vec<Declaration<'a>>,
}

pub(in crate::frontend) struct Declaration<'a> {
    pub(in crate::frontend) exported: i64,
    /// In terms of symbols, if it is dynamic.
    pub(in crate::frontend) expression: Option<&'a str>,
}

/// The least and the most that a symbol may be.
pub(in crate::frontend) type Bounds = (Option<i64>, Option<i64>);

impl Guards {
    /// `recorded` is `None` for a program from a version of PyTorch that keeps no guards.
    pub(in crate::frontend) fn read(
        leaves: &[Leaf],
        bounds: &dyn Fn(&str) -> Bounds,
        recorded: Option<&[String]>,
    ) -> Self {
        let mut reader = Reader {
            guards: Self::default(),
            leaves,
            symbols: HashMap::new(),
            has_guards: recorded.is_some(),
        };
        let mut dynamic = Vec::new();
        for (input, leaf) in leaves.iter().enumerate() {
            for (axis, declaration) in leaf.declarations.iter().enumerate() {
                let index = reader.add_variable(input, axis, declaration);
                dynamic.extend(declaration.expression.map(|text| (index, text, Linear::of(text))));
            }
        }
        // A symbol is read from the plainest place that has it, and from a tensor before an integer.
        dynamic.sort_by_key(|(index, _, linear)| {
            let is_bare = linear.as_ref().is_some_and(|linear| (linear.factor, linear.offset) == (1, 0));
            (linear.is_none(), reader.guards.variables[*index].axis.is_none(), !is_bare)
        });
        for (index, text, linear) in dynamic {
            match linear {
                Some(linear) if !reader.symbols.contains_key(&linear.symbol) => {
                    reader.define(index, bounds(&linear.symbol), linear);
                }
                linear => reader.relate(index, text, linear),
            }
        }

        let declared = reader.guards.all.len();
        let mut recorded: Vec<_> = recorded.unwrap_or_default().iter().collect();
        recorded.sort_by_key(|code| (code.len(), *code));
        recorded.dedup();
        recorded.retain(|code| !ABOUT_LAYOUT.iter().any(|word| code.contains(word)));
        let unreadable: Vec<_> = recorded.into_iter().filter(|code| reader.record(code).is_none()).collect();
        reader.guards.relax_for_small_sizes(declared);
        unreadable.into_iter().for_each(|code| reader.freeze_all_in(code));
        reader.guards
    }
}

/// `factor * symbol + offset`, with a positive factor.
struct Linear {
    symbol: String,
    factor: i64,
    offset: i64,
}

impl Linear {
    fn of(text: &str) -> Option<Self> {
        let mut terms = Terms::default();
        let mut symbol = None;
        let root = parser::parse(text, &mut terms, &mut |reference, terms| match reference {
            Reference::Symbol(name) if *symbol.get_or_insert_with(|| name.to_owned()) == name => {
                Some(terms.add(Term::Variable(0)))
            }
            _ => None,
        })?;
        let mut forms = HashMap::<TermId, [i64; 2]>::new();
        for id in terms.parts([root]) {
            let form = match terms.get(id) {
                Term::Int(value) => [0, value],
                Term::Variable(_) => [1, 0],
                Term::Binary(function, a, b) => match (function, forms[&a], forms[&b]) {
                    (Function::Add, [a, b], [c, d]) => [a.checked_add(c)?, b.checked_add(d)?],
                    (Function::Mul, [0, k], [a, b]) | (Function::Mul, [a, b], [0, k]) => {
                        [a.checked_mul(k)?, b.checked_mul(k)?]
                    }
                    _ => return None,
                },
                _ => return None,
            };
            forms.insert(id, form);
        }
        let [factor, offset] = forms[&root];
        symbol.filter(|_| factor > 0).map(|symbol| Self { symbol, factor, offset })
    }

    fn at(&self, value: i64) -> i64 {
        value.saturating_mul(self.factor).saturating_add(self.offset)
    }
}

struct Reader<'a> {
    guards: Guards,
    leaves: &'a [Leaf<'a>],
    /// The term for each symbol, and the variable that it is read from.
    symbols: HashMap<String, (TermId, usize)>,
    /// Whether the program records the guards that export accepted.
    has_guards: bool,
}

impl Reader<'_> {
    fn add_variable(&mut self, input: usize, axis: usize, declaration: &Declaration) -> usize {
        let leaf = &self.leaves[input];
        let index = self.guards.variables.len();
        let exported = declaration.exported;
        self.guards.variables.push(Variable {
            input,
            axis: if leaf.is_integer { None } else { Some(axis) },
            name: if leaf.is_integer { leaf.path.into() } else { format!("{}.size({axis})", leaf.path) },
            exported,
            freedom: Freedom::Fixed,
        });
        if declaration.expression.is_none() {
            self.fix(index, format!("be {exported} (export it with `dynamic_shapes` to change that)"));
        }
        index
    }

    fn define(&mut self, index: usize, (min, max): Bounds, linear: Linear) {
        let own = self.guards.terms.add(Term::Variable(index));
        let mut symbol = own;
        if (linear.factor, linear.offset) != (1, 0) {
            let shifted = self.guards.terms.with_int(Function::Sub, own, linear.offset);
            symbol = self.guards.terms.with_int(Function::FloorDiv, shifted, linear.factor);
        }
        if linear.factor > 1 {
            let scaled = self.guards.terms.with_int(Function::Mul, symbol, linear.factor);
            let whole = self.guards.terms.with_int(Function::Add, scaled, linear.offset);
            let words = format!("be {} * n + {}", linear.factor, linear.offset);
            self.require(index, Term::Binary(Function::Eq, own, whole), words);
        }

        let is_integer = self.guards.variables[index].axis.is_none();
        let binding = if is_integer {
            // An integer that export knows nothing about is written as 0 or more.
            min.filter(|min| *min != 0 || max.is_some())
        } else {
            min.filter(|min| *min > ASSUMED_MINIMUM)
        };
        let is_assumed = binding.is_none() && !is_integer;
        let least = if is_assumed { Some(ASSUMED_MINIMUM) } else { binding };
        let range = Range {
            min: least.map_or(i64::MIN, |min| linear.at(min)),
            at_one: is_assumed.then(|| linear.at(1)),
            max: max.map(|max| linear.at(max)),
            // Only a named `Dim` keeps a bound below 2, and export rejects any guard that narrows one of those.
            may_lack_guards: !self.has_guards && min.is_none_or(|min| is_integer || min >= ASSUMED_MINIMUM),
        };
        if binding.is_some() {
            let min = self.guards.terms.add(Term::Int(range.min));
            self.require(index, Term::Binary(Function::Le, min, own), format!("be at least {}", range.min));
        }
        if let Some(max) = range.max {
            let limit = self.guards.terms.add(Term::Int(max));
            self.require(index, Term::Binary(Function::Le, own, limit), format!("be at most {max}"));
        }
        self.guards.variables[index].freedom = Freedom::Free(range);
        self.symbols.insert(linear.symbol, (symbol, index));
    }

    /// Makes a variable follow from those that define the symbols of `text`.
    fn relate(&mut self, index: usize, text: &str, linear: Option<Linear>) {
        let symbols = &self.symbols;
        let term = parser::parse(text, &mut self.guards.terms, &mut |reference, _| match reference {
            Reference::Symbol(name) => symbols.get(name).map(|(term, _)| *term),
            Reference::Argument(..) => None,
        });
        let Some(term) = term else { return self.freeze(index, text) };
        let sources = self.guards.terms.variables(term);
        let sources: Vec<_> =
            sources.into_iter().map(|source| &*self.guards.variables[source].name).collect();
        let sources = sources.join(" and ");
        let words = match (self.guards.terms.get(term), linear) {
            (Term::Variable(_), _) => format!("equal {sources}"),
            (Term::Binary(Function::Add, a, b), None)
                if let [Term::Variable(_), Term::Variable(_)] =
                    [a, b].map(|id| self.guards.terms.get(id)) =>
            {
                format!("be the sum of {sources}")
            }
            (_, Some(Linear { factor, offset, .. })) => {
                format!("be {factor} * n + {offset}, with n as in {sources}")
            }
            (_, None) => format!("follow from {sources}"),
        };
        let own = self.guards.terms.add(Term::Variable(index));
        self.require(index, Term::Binary(Function::Eq, own, term), words);
        self.guards.variables[index].freedom = Freedom::Follows(term);
    }

    /// `None` if the guard cannot be read.
    fn record(&mut self, code: &str) -> Option<()> {
        let Guards { terms, variables, .. } = &mut self.guards;
        let root = parser::parse(code, terms, &mut |reference, terms| {
            find(self.leaves, variables, &reference).map(|index| terms.add(Term::Variable(index)))
        })?;
        // It held during the export, so anything else means that it was misread.
        if self.guards.terms.evaluator([root]).at(&self.guards.exported())[root] != 1.0 {
            return None;
        }
        let text = self.readable(code);
        self.guards.all.push(Guard { term: root, text });
        Some(())
    }

    /// A guard that cannot be read is known to hold only for the sizes that the program was exported with.
    fn freeze_all_in(&mut self, code: &str) {
        let named =
            parser::arguments_in(code).map(|found| find(self.leaves, &self.guards.variables, &found?));
        let named =
            named.collect::<Option<Vec<_>>>().unwrap_or_else(|| (0..self.guards.variables.len()).collect());
        for index in named {
            if let Freedom::Free(_) | Freedom::Follows(_) = self.guards.variables[index].freedom {
                self.freeze(index, code);
            }
        }
    }

    fn freeze(&mut self, index: usize, code: &str) {
        let text = self.readable(code);
        let exported = self.guards.variables[index].exported;
        self.fix(index, format!("be {exported}, for tch2trt cannot check `{text}`"));
        self.guards.variables[index].freedom = Freedom::Frozen(text);
    }

    /// With `x.size(0)` for `L['x'].size()[0]`, and cut short.
    fn readable(&self, code: &str) -> String {
        let variables = &self.guards.variables;
        let mut text = String::new();
        let mut rest = code;
        while let Some(start) = rest.find("L[").filter(|_| text.len() <= LONGEST_TEXT) {
            let named = parser::argument(&rest[start + 1..]).and_then(|(reference, after)| {
                Some((&*variables[find(self.leaves, variables, &reference)?].name, after))
            });
            let (name, after) = named.unwrap_or(("L", &rest[start + 1..]));
            text.extend([&rest[..start], name]);
            rest = after;
        }
        text += rest;
        abridged(&text)
    }

    fn fix(&mut self, index: usize, words: String) {
        let own = self.guards.terms.add(Term::Variable(index));
        let exported = self.guards.terms.add(Term::Int(self.guards.variables[index].exported));
        self.require(index, Term::Binary(Function::Eq, own, exported), words);
    }

    fn require(&mut self, index: usize, truth: Term, words: String) {
        let text = format!("{} to {words}", self.guards.variables[index].name);
        self.guards.all.push(Guard { term: self.guards.terms.add(truth), text });
    }
}

/// The position among `variables` of what a guard refers to.
fn find(leaves: &[Leaf], variables: &[Variable], reference: &Reference) -> Option<usize> {
    let Reference::Argument(keys, axis) = reference else { return None };
    let by_path = |keys: &[&str]| {
        let path = keys.join(".");
        let name = path.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let exact = leaves.iter().position(|leaf| leaf.path == path);
        exact.or_else(|| leaves.iter().position(|leaf| leaf.placeholder == name))
    };
    let input = match &keys[..] {
        ["flat_args", position] => leaves.iter().position(|leaf| position.parse() == Ok(leaf.position)),
        // The program's own signature has the entries of `**kwargs` as arguments.
        [_, inner @ ..] => by_path(keys).or_else(|| by_path(inner)),
        [] => None,
    }?;
    variables.iter().position(|variable| (variable.input, variable.axis) == (input, *axis))
}
