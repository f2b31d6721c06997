//! Integer expressions over sizes, as SymPy writes those of shapes and Python those of guards.

#[derive(Debug, PartialEq)]
pub(super) enum Expression {
    Int(i64),
    Symbol(String),
    /// An input's path, and an axis.
    Size(String, i64),
    /// One of the functions in Python's `operator` module, by name.
    Apply(&'static str, Vec<Expression>),
}

/// From the loosest to the tightest.
const INFIX: [&[(&str, &str)]; 5] = [
    &[("or ", "or_")],
    &[("and ", "and_")],
    &[("==", "eq"), ("!=", "ne"), ("<=", "le"), (">=", "ge"), ("<", "lt"), (">", "gt")],
    &[("+", "add"), ("-", "sub")],
    &[("*", "mul"), ("//", "floordiv"), ("%", "mod")],
];
const FUNCTIONS: [(&str, &str); 11] = [
    ("Add", "add"),
    ("Mul", "mul"),
    ("FloorDiv", "floordiv"),
    ("Mod", "mod"),
    ("PythonMod", "mod"),
    ("Max", "sym_max"),
    ("Min", "sym_min"),
    ("max", "sym_max"),
    ("min", "sym_min"),
    ("torch.sym_max", "sym_max"),
    ("torch.sym_min", "sym_min"),
];
/// Bounds the depth of the tree, and so of every recursion over it.
const LONGEST: usize = 2000;

/// The TorchScript operator for one of Python's functions on numbers.
pub(super) fn operator_name(function: &str) -> String {
    let name = match function {
        "sym_max" | "sym_min" => return format!("prim::{}", &function[4..]),
        "mod" => "remainder",
        "truediv" => "div",
        "trunc" | "sym_int" => "Int",
        "sym_float" => "Float",
        "_sym_sqrt" | "sym_sqrt" => "sqrt",
        "and_" | "or_" | "lshift" | "rshift" => {
            return format!("aten::__{}__", function.trim_end_matches('_'));
        }
        other => other,
    };
    format!("aten::{name}")
}

impl Expression {
    /// `None` if the text has anything else in it.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let mut parser = Parser(text);
        (text.len() <= LONGEST).then(|| parser.infix(0))?.filter(|_| parser.0.trim().is_empty())
    }

    /// Its symbol, if it has just one.
    pub(super) fn only_symbol(&self) -> Option<&str> {
        match self {
            Self::Symbol(name) => Some(name),
            Self::Apply(_, operands) => {
                match &operands
                    .iter()
                    .filter(|operand| !matches!(operand.linear(), Some([0, _])))
                    .collect::<Vec<_>>()[..]
                {
                    [only] => only.only_symbol(),
                    _ => None,
                }
            }
            _ => None,
        }
    }

    /// `[a, b]`, if it is `a * symbol + b`.
    pub(super) fn linear(&self) -> Option<[i64; 2]> {
        match self {
            Self::Int(value) => Some([0, *value]),
            Self::Symbol(_) => Some([1, 0]),
            Self::Apply(function, operands) => {
                match (*function, operands.first()?.linear()?, operands.get(1)?.linear()?) {
                    ("add", [a, b], [c, d]) => Some([a.checked_add(c)?, b.checked_add(d)?]),
                    ("mul", [0, k], [a, b]) | ("mul", [a, b], [0, k]) => {
                        Some([a.checked_mul(k)?, b.checked_mul(k)?])
                    }
                    _ => None,
                }
            }
            Self::Size(..) => None,
        }
    }
}

struct Parser<'a>(&'a str);

impl<'a> Parser<'a> {
    fn infix(&mut self, level: usize) -> Option<Expression> {
        let Some(operators) = INFIX.get(level) else { return self.atom() };
        let mut left = self.infix(level + 1)?;
        while let Some((_, function)) = operators.iter().find(|(text, _)| self.eat(text)) {
            left = Expression::Apply(function, vec![left, self.infix(level + 1)?]);
        }
        Some(left)
    }

    fn atom(&mut self) -> Option<Expression> {
        if self.eat("(") || self.eat("Integer(") {
            return self.infix(0).filter(|_| self.eat(")"));
        } else if self.eat("not ") {
            return Some(Expression::Apply("sym_not", vec![self.infix(2)?]));
        } else if self.eat("-") {
            return Some(Expression::Apply("mul", vec![Expression::Int(-1), self.atom()?]));
        } else if self.eat("Symbol('") {
            let name = self.until("'")?;
            return self.until(")").map(|_| Expression::Symbol(name.into()));
        } else if self.eat("L[") {
            let path = self.until(".size()[")?.replace("][", ".").replace(['\'', ']'], "");
            return Some(Expression::Size(path, self.until("]")?.parse().ok()?));
        }
        let Some((_, function)) = FUNCTIONS.iter().find(|(name, _)| self.eat(&format!("{name}("))) else {
            let digits = self.0.split(|c: char| !c.is_ascii_digit()).next()?;
            self.0 = &self.0[digits.len()..];
            return digits.parse().ok().map(Expression::Int);
        };
        let mut result = self.infix(0)?;
        while self.eat(",") {
            result = Expression::Apply(function, vec![result, self.infix(0)?]);
        }
        self.eat(")").then_some(result)
    }

    fn eat(&mut self, text: &str) -> bool {
        self.0 = self.0.trim_start();
        self.0.strip_prefix(text).map(|rest| self.0 = rest).is_some()
    }

    fn until(&mut self, end: &str) -> Option<&'a str> {
        let (before, rest) = self.0.split_once(end)?;
        self.0 = rest;
        Some(before)
    }
}

#[cfg(test)]
mod tests {
    use super::Expression::{self, Apply, Int, Size};

    #[test]
    fn shapes_and_guards_are_read_with_pythons_precedence() {
        let shape =
            Expression::parse("Add(Mul(Integer(2), Symbol('s7', positive=True)), Integer(-1))").unwrap();
        assert_eq!((shape.only_symbol(), shape.linear()), (Some("s7"), Some([2, -1])));
        let half = Apply("floordiv", vec![Size("d.q.0".into(), 1), Int(2)]);
        let expected = Apply("ne", vec![Apply("add", vec![Int(1), half]), Int(3)]);
        assert_eq!(Expression::parse("1 + L['d']['q'][0].size()[1] // 2 != 3"), Some(expected));
        for other in ["L['x'].stride()[0] == 1", "1 / 2", "max(1,", ""] {
            assert_eq!(Expression::parse(other), None);
        }
    }
}
