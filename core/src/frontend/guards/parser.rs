//! Reads guards, which export writes in Python, and the sizes of inputs, which it writes as SymPy's constructors.

use super::terms::{Function, Term, TermId, Terms};

/// What an expression can refer to.
#[derive(Debug, PartialEq)]
pub(super) enum Reference<'a> {
    Symbol(&'a str),
    /// The keys and attributes that lead to an argument, and an axis if that is a tensor.
    Argument(Vec<&'a str>, Option<usize>),
}

#[derive(Clone, Copy)]
enum Infix {
    Plain(Function),
    Swapped(Function),
    /// The function of the left side and two to the power of the right.
    Shift(Function),
}

const NOT: u8 = 3;
const NEGATION: u8 = 11;
/// Each operator with its precedence, and before any that it starts with.
const INFIX: [(&str, u8, Infix); 20] = [
    ("or ", 1, Infix::Plain(Function::Or)),
    ("and ", 2, Infix::Plain(Function::And)),
    ("<<", 8, Infix::Shift(Function::Mul)),
    (">>", 8, Infix::Shift(Function::FloorDiv)),
    ("==", 4, Infix::Plain(Function::Eq)),
    ("!=", 4, Infix::Plain(Function::Ne)),
    ("<=", 4, Infix::Plain(Function::Le)),
    (">=", 4, Infix::Swapped(Function::Le)),
    ("<", 4, Infix::Plain(Function::Lt)),
    (">", 4, Infix::Swapped(Function::Lt)),
    ("|", 5, Infix::Plain(Function::Or)),
    ("^", 6, Infix::Plain(Function::Xor)),
    ("&", 7, Infix::Plain(Function::And)),
    ("+", 9, Infix::Plain(Function::Add)),
    ("-", 9, Infix::Plain(Function::Sub)),
    ("**", 12, Infix::Plain(Function::Pow)),
    ("*", 10, Infix::Plain(Function::Mul)),
    ("//", 10, Infix::Plain(Function::FloorDiv)),
    ("/", 10, Infix::Plain(Function::Div)),
    ("%", 10, Infix::Plain(Function::Mod)),
];
/// Python itself reads no more than 200 levels of parentheses, and each takes up to three here.
const DEEPEST: usize = 600;

/// `None` if the text has anything unknown in it, or a reference that `resolve` has no term for.
pub(super) fn parse(
    text: &str,
    terms: &mut Terms,
    resolve: &mut dyn FnMut(Reference, &mut Terms) -> Option<TermId>,
) -> Option<TermId> {
    let mut parser = Parser { rest: text, depth: 0, terms, resolve };
    parser.expression().filter(|_| parser.rest.trim().is_empty())
}

/// The references in a text that [`parse`] cannot read as a whole.
pub(super) fn arguments_in(text: &str) -> impl Iterator<Item = Option<Reference<'_>>> {
    text.match_indices("L[").map(|(start, _)| argument(&text[start + 1..]).map(|(reference, _)| reference))
}

/// Reads what follows the `L` of `L['x'][0].name.size()[1]`, and returns the rest of the text too.
pub(super) fn argument(mut text: &str) -> Option<(Reference<'_>, &str)> {
    let mut path = Vec::new();
    loop {
        if let Some(rest) = text.strip_prefix(".size()[") {
            let (axis, rest) = rest.split_once(']')?;
            return Some((Reference::Argument(path, Some(axis.parse().ok()?)), rest));
        }
        let (key, rest) = match text.as_bytes() {
            [b'[', b'\'', ..] => text[2..].split_once("']")?,
            [b'[', b'"', ..] => text[2..].split_once("\"]")?,
            [b'[', ..] => text[1..].split_once(']')?,
            [b'.', ..] => split_while(&text[1..], |c| c.is_alphanumeric() || c == '_'),
            _ => return Some((Reference::Argument(path, None), text)),
        };
        path.push(key);
        text = rest;
    }
}

fn split_while(text: &str, belongs: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !belongs(c)).unwrap_or(text.len()))
}

struct Parser<'a, 'b> {
    rest: &'a str,
    depth: usize,
    terms: &'b mut Terms,
    resolve: &'b mut dyn FnMut(Reference, &mut Terms) -> Option<TermId>,
}

impl<'a> Parser<'a, '_> {
    fn expression(&mut self) -> Option<TermId> {
        let first = self.infix(0)?;
        if !self.eat("if ") {
            return Some(first);
        }
        let condition = self.infix(0).filter(|_| self.eat("else "))?;
        let otherwise = self.deeper(Self::expression)?;
        self.choice(condition, first, otherwise)
    }

    /// Reads on while the operators have a precedence above `floor`.
    fn infix(&mut self, floor: u8) -> Option<TermId> {
        let mut left = self.deeper(Self::operand)?;
        loop {
            let next = INFIX.iter().find(|(text, ..)| self.rest.trim_start().starts_with(text));
            let Some(&(text, precedence, infix)) = next.filter(|(_, precedence, _)| *precedence > floor)
            else {
                return Some(left);
            };
            self.eat(text);
            // Only a power groups from the right.
            let right = self.deeper(|parser| parser.infix(precedence - u8::from(text == "**")))?;
            left = match infix {
                Infix::Plain(function) => self.binary(function, left, right),
                Infix::Swapped(function) => self.binary(function, right, left),
                Infix::Shift(function) => {
                    let two = self.terms.add(Term::Int(2));
                    let power = self.binary(Function::Pow, two, right);
                    self.binary(function, left, power)
                }
            };
        }
    }

    fn operand(&mut self) -> Option<TermId> {
        if self.eat("(") {
            return self.expression().filter(|_| self.eat(")"));
        } else if self.eat("not ") {
            let truth = self.infix(NOT)?;
            return Some(self.terms.add(Term::Unary(Function::Not, truth)));
        } else if self.eat("-") {
            let number = self.infix(NEGATION)?;
            return Some(match self.terms.get(number) {
                Term::Int(value) => self.terms.add(Term::Int(value.checked_neg()?)),
                _ => self.terms.with_int(Function::Mul, number, -1),
            });
        } else if self.rest.starts_with(|c: char| c.is_ascii_digit()) {
            return self.number();
        }
        let (name, rest) = split_while(self.rest, |c| c.is_alphanumeric() || matches!(c, '_' | '.'));
        self.rest = rest;
        match name {
            "L" => {
                let (reference, rest) = argument(self.rest)?;
                self.rest = rest;
                (self.resolve)(reference, self.terms)
            }
            "Symbol" => {
                let name = self.quoted_argument()?;
                (self.resolve)(Reference::Symbol(name), self.terms)
            }
            "Float" => self.quoted_argument()?.parse().ok().map(|value| self.float(value)),
            "inf" | "math.inf" => Some(self.float(f64::INFINITY)),
            "True" | "False" => {
                let zero = self.terms.add(Term::Int(0));
                Some(self.terms.with_int(Function::Lt, zero, (name == "True").into()))
            }
            _ => self.call(name),
        }
    }

    fn call(&mut self, name: &str) -> Option<TermId> {
        let mut arguments = Vec::new();
        while self.eat(if arguments.is_empty() { "(" } else { "," }) {
            arguments.push(self.expression()?);
        }
        if !self.eat(")") {
            return None;
        }
        let prefixes = ["math.", "torch.sym_", "torch._sym_", "OpaqueUnaryFn_"];
        let plain = prefixes.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
        let function = match (plain, &arguments[..]) {
            ("Integer" | "Identity", [only]) => return Some(*only),
            ("ite", [condition, then, otherwise]) => return self.choice(*condition, *then, *otherwise),
            ("not", [truth]) => return Some(self.terms.add(Term::Unary(Function::Not, *truth))),
            ("round" | "RoundToInt", [only]) => {
                return self.math("round", *only).and_then(|rounded| self.math("Int", rounded));
            }
            ("trunc" | "int" | "TruncToInt", [only]) => return self.math("Int", *only),
            ("float" | "ToFloat", [only]) => return self.math("Float", *only),
            ("FloorToInt" | "floor", [only]) => return self.math("floor", *only),
            ("CeilToInt" | "ceiling", [only]) => return self.math("ceil", *only),
            ("Abs" | "abs", [only]) => return self.math("abs", *only),
            (_, [only]) if plain != name => return self.math(plain, *only),
            (_, [_]) => return None,
            ("Add", _) => Function::Add,
            ("Mul", _) => Function::Mul,
            ("Max" | "max", _) => Function::Max,
            ("Min" | "min", _) => Function::Min,
            ("FloorDiv" | "CleanDiv", _) => Function::FloorDiv,
            ("Mod" | "PythonMod", _) => Function::Mod,
            ("IntTrueDiv" | "FloatTrueDiv" | "Rational", _) => Function::Div,
            ("Pow" | "PowByNatural" | "FloatPow", _) => Function::Pow,
            _ => return None,
        };
        arguments.into_iter().reduce(|left, right| self.binary(function, left, right))
    }

    fn number(&mut self) -> Option<TermId> {
        let (digits, rest) = split_while(self.rest, |c| c.is_ascii_digit() || c == '.');
        let exponent = ["e+", "e-"].iter().find_map(|start| rest.strip_prefix(start));
        let length = digits.len()
            + exponent.map_or(0, |exponent| 2 + split_while(exponent, |c| c.is_ascii_digit()).0.len());
        let (text, rest) = self.rest.split_at(length);
        self.rest = rest;
        match text.parse() {
            Ok(value) => Some(self.terms.add(Term::Int(value))),
            Err(_) => text.parse().ok().map(|value| self.float(value)),
        }
    }

    /// Reads `('text', ...)`.
    fn quoted_argument(&mut self) -> Option<&'a str> {
        let (text, rest) = self.rest.strip_prefix("('")?.split_once('\'')?;
        self.rest = rest.split_once(')')?.1;
        Some(text)
    }

    /// `then if condition else otherwise`, as a sum of products.
    fn choice(&mut self, condition: TermId, then: TermId, otherwise: TermId) -> Option<TermId> {
        let opposite = self.terms.add(Term::Unary(Function::Not, condition));
        let first = self.math("Int", condition).map(|weight| self.binary(Function::Mul, weight, then))?;
        let second =
            self.math("Int", opposite).map(|weight| self.binary(Function::Mul, weight, otherwise))?;
        Some(self.binary(Function::Add, first, second))
    }

    fn binary(&mut self, function: Function, left: TermId, right: TermId) -> TermId {
        self.terms.add(Term::Binary(function, left, right))
    }

    fn math(&mut self, name: &str, operand: TermId) -> Option<TermId> {
        Some(self.terms.add(Term::Unary(Function::math(name)?, operand)))
    }

    fn float(&mut self, value: f64) -> TermId {
        self.terms.add(Term::Float(value.to_bits()))
    }

    fn deeper(&mut self, read: impl FnOnce(&mut Self) -> Option<TermId>) -> Option<TermId> {
        self.depth += 1;
        let term = if self.depth <= DEEPEST { read(self) } else { None };
        self.depth -= 1;
        term
    }

    fn eat(&mut self, text: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With 7 for every size and symbol.
    fn value(text: &str) -> Option<f64> {
        let mut terms = Terms::default();
        let root = parse(text, &mut terms, &mut |_, terms| Some(terms.add(Term::Variable(0))))?;
        Some(terms.evaluator([root]).at(&[7])[root])
    }

    #[test]
    fn expressions_have_pythons_values() {
        for (text, expected) in [
            ("Add(Mul(Integer(2), Symbol('s7', positive=True)), Integer(-1))", 13.0),
            ("TruncToInt(Mul(Float('1.3', precision=53), ToFloat(Symbol('s0'))))", 9.0),
            ("1 + L['x'].size()[1] // 2 != 3", 1.0),
            ("(-9) % L['n'] - 2 ** 3 ** 2 + -2 ** 2", -511.0),
            ("math.ceil((((-0.5) + torch.sym_float(L['n'])) / 1.0))", 7.0),
            ("round(L['n'] / 2) + round(2.5) + 1e-01*10", 7.0),
            ("(1 if L['n'] > 7 or not (L['n'] >= 7) else 5) + max(1, 2, 3)", 8.0),
            ("L['n'] & 5 | 1 << 4 ^ 64 >> 1", 53.0),
            ("math.floor(torch._sym_sqrt(L['n'])) == 2 and True", 1.0),
        ] {
            assert_eq!(value(text), Some(expected), "{text}");
        }
        for other in ["gamma(3) == 2", "round(1.25, 1)", "max(1,", "1 1", "", &"(".repeat(100_000)] {
            assert_eq!(value(other), None);
        }
        assert_eq!(value(&["L['n']"; 50_000].join(" + ")), Some(350_000.0));
    }

    #[test]
    fn a_path_has_keys_indices_and_attributes() {
        let found: Vec<_> = arguments_in("f(L['d'][\"it's\"][0].keys.size()[2], L['t'])").flatten().collect();
        let paths = [(vec!["d", "it's", "0", "keys"], Some(2)), (vec!["t"], None)];
        assert_eq!(found, paths.map(|(path, axis)| Reference::Argument(path, axis)));
    }
}
