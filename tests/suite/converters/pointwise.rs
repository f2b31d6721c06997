//! Operators that work element by element, and reductions.

super::tables! {
    activation: [
        ("1..4x5", "a.relu(), torch.relu6(a * 5), a.sigmoid(), torch.special_expit(a), a.tanh()"),
        ("3x5:i32", "a.relu(), torch.hardtanh(a, -2, 3), a.sigmoid()"),
        ("3x5", "torch.hardtanh(a, -0.5, 1.5), torch.leaky_relu(a), torch.leaky_relu(a, 1.5)"),
        ("2x3x4 5", "torch.prelu(a, self.w([3])), torch.prelu(a, self.w([1])), torch.prelu(b, self.w([1]))"),
        ("3x5", "torch.elu(a, 0.7), torch.selu(a), torch.celu(a, 1.7), torch.gelu(a), torch.gelu(a, approximate='tanh')"),
        ("3x5", "torch.silu(a), torch.hardsigmoid(a * 3), torch.hardswish(a * 3), torch.mish(a * 60)"),
        ("3x5", "torch.softplus(a * 60), torch.softplus(a, 2.0, 0.5), torch.log_sigmoid(a * 60)"),
        ("3x5", "torch.threshold(a, 0.3, 7), torch.hardshrink(a, 0.6), torch.softshrink(a, 0.6)"),
        ("1..3x6x4", "torch.glu(a), torch.glu(a, 1)"),
        ("1..3x2..9 5 ()", "a.softmax(0), a.softmax(-1), b.softmax(0), c.softmax(0), torch._softmax(a, 1, False)"),
        ("3x5 5:f16", "(a * 200).log_softmax(1), torch._log_softmax(a, 0, False), b.log_softmax(0), b.softmax(0, 6)"),
    ]
    math: [
        ("1..4x5", "a.abs(), a.neg(), a.sign(), a.sgn(), a.exp(), a.exp2(), a.reciprocal(), a.square(), a.erf()"),
        ("4x5:i32", "a.abs(), a.neg(), a.sign(), a.floor(), a.round(), a.trunc(), a.square(), a.cos()"),
        ("4x5", "a.log(), a.log2(), a.log10(), a.sqrt(), a.rsqrt(), a.log1p(), a.expm1()"),
        ("4x5", "(a * 1e-7).log1p() * 1e7, (a * 1e-7).expm1() * 1e7, (a / 50).log1p() * 50, (a / 50).expm1() * 50"),
        ("4x5", "a.sin(), a.cos(), a.tan(), a.sinh(), a.cosh(), a.asin(), a.acos(), a.atan()"),
        ("4x5", "a.asinh(), a.acosh(), a.atanh(), a.logit(), a.logit(0.1), a.deg2rad(), a.rad2deg()"),
        ("4x5:i32", "(a / 2).floor(), (a / 2).ceil(), (a / 2).round(), (a / 2).trunc(), (a / 2).frac()"),
    ]
    arithmetic: [
        ("1..4x1x5 3x1", "a.add(b), a.add(b, alpha=2), a.sub(b, alpha=0.5), torch.rsub(a, 1), a.mul(b), a.div(b)"),
        ("4:i32 4 ():i64 4:f16", "a + b, a + c, a * 0.5, a * 2, d * c, d + b, d * b[0], d * 1e-8 * 1e8"),
        ("6:bool 6:bool", "a + b, a * b, a * 2, torch.maximum(a, b), a > b"),
        ("9:u8 9:u8 9:i8", "a + b, a - b, a * 3, a / 255, c * c, -c, c.abs(), a > 100, a.flip([0]), a"),
        ("30:i32 30:i32", "a.div(b, rounding_mode='floor'), a.div(b, rounding_mode='trunc'), a.floor_divide(3), a / b"),
        ("30:i32 30:i32 30", "a.remainder(b), a.fmod(b), c.remainder(-0.7), c.fmod(0.7), c.div(0.3, rounding_mode='trunc')"),
        ("8 8:i32", "a.pow(2), a.pow(3), a.pow(0), a.pow(-1), a.pow(0.5), a.pow(-2), a.abs().pow(a), torch.pow(2, a), b.pow(5)"),
        ("4x5 5", "torch.maximum(a, b), torch.minimum(a, b), torch.max(a, b), torch.min(a, b)"),
        ("4x5 5 5:i32", "a.clamp(-1, 0.5), a.clamp(1, -1), a.clamp(None, b), a.clamp_min(0), a.clamp_max(b), c.clamp(0.5, 3.5)"),
        ("4x5 5 4x1", "a.addcmul(b, c, value=0.3), a.addcdiv(b, c), a.lerp(b, 0.3), a.lerp(b, c)"),
        ("40 40", "a.atan2(b), a.round().atan2(b.round())"),
    ]
    comparison: [
        ("20:i64 20:i64", "a.eq(b), a.ne(b), a.lt(b), a.le(b), a.gt(1), a.ge(1), a.ge(0.5)"),
        ("20", "a.log().ge(0), a.log().le(0), a.log().ne(a.log())"),
        ("20:i64 20:bool", "a.logical_and(b), a.logical_or(b), a.logical_xor(b), a.logical_not(), a.bitwise_not(), b.bitwise_not()"),
        ("20:bool 20:bool", "a.bitwise_and(b), a.bitwise_or(b), a.bitwise_xor(b), a.__and__(b), a.__or__(b), a.__xor__(b)"),
        ("20", "x = a / a.round() * a.log().sign() + a.sqrt()\nreturn x.isnan(), x.isinf(), x.isfinite(), x.nan_to_num(1., 2., 3.)"),
        ("1..4x1:bool 5 5:i32", "torch.where(a, b, c), torch.where(a, c, 0), torch.where(a, 1.5, 2), torch.where(a, b > 0, c > 0)"),
        ("4x5 5:bool 5:i32", "a.masked_fill(b, -1e9), c.masked_fill(b, 2.5), a.masked_fill(b, a.sum())"),
        ("2x2..6x4 3x3:bool", "a.triu(), a.triu(1), a.tril(-1), b.tril()"),
    ]
    copying: [
        ("3x4", "a.clone(), a.t().contiguous(), a.detach(), torch.alias(a), a.cpu(), torch.lift_fresh(a), a.positive()"),
        ("3x4", "torch.dropout(a, .5, False), torch.feature_dropout(a, .5, False), torch.dropout(a, 0., True)"),
        ("3x4", "torch.alpha_dropout(a, .5, False), torch.feature_alpha_dropout(a, .5, False)"),
        ("3x4 2:i32", "(a * 3).to(4), a.round().to(11), a.to(5), a.to(b), b.type_as(a), torch._to_copy(a, dtype=3), (b * 50).to(0)"),
        ("1..3x4 4:i32", "a.clone().copy_(b), b.clone().fill_(2.5), a.clone().zero_()"),
    ]
    creation: [
        ("1..5x3", "n = a.size(0)\nreturn torch.zeros([n, 2]), torch.ones([n], dtype=4), torch.full([2, n], n), torch.empty([n]).fill_(1)"),
        ("1..5x3:i32", "torch.zeros_like(a), torch.ones_like(a, dtype=6), torch.full_like(a, 2.5), torch.empty_like(a).zero_()"),
        ("1..5x3", "s = a.size()\nreturn a.new_zeros(s), a.new_ones([2]), a.new_full(s, 7, dtype=3), a.new_empty(s).fill_(2)"),
        ("2..9", "n = len(a)\nreturn torch.arange(n), torch.arange(n, 0, -2), torch.arange(1, n, dtype=6), torch.arange(0.5, n, 0.25)"),
        ("1..9", "torch.linspace(-1, 2, len(a)), torch.eye(len(a)), torch.eye(2, len(a), dtype=4)"),
        ("1..9x2", "torch.tensor(a.size()), torch.tensor(len(a) / 2), torch.as_tensor(a, dtype=3), torch.scalar_tensor(len(a))"),
        ("1..4x2:i64", "torch.one_hot(a, 5)"),
        ("1..9 ()", "n = len(a)\nreturn torch.logspace(b, 1, n, 2.), torch.empty_strided([n, 2], [1, n]).zero_(), a.new_empty_strided([n], [1]).zero_(), torch.empty_permuted([n, 2], [1, 0]).zero_()"),
    ]
    reduction: [
        ("1..4x3x5", "a.sum(), a.sum([0, -1]), a.sum([1], True), a.mean(), a.mean([0]), a.prod(1), a.prod()"),
        ("4x3:bool 4x3:i32 () 40:f16", "a.sum(), b.sum([1]), b.mean(dtype=6), c.sum([0]), d.mean()"),
        ("1..4x2..6 5:bool", "a.cumsum(1), a.cumsum(0), b.cumsum(0)"),
        ("1..4x3x5", "a.amax([0, 2]), a.amin([1], True), a.max(), a.min(), a.max(1), a.min(-1, True)"),
        ("1..4x2..9:i64 7:bool", "a.argmax(1), a.argmin(0, True), a.argmax(), b.max(0)"),
        ("1..4x3:i64", "a.any(), a.all(1), a.any(0, True), a.all([0, 1])"),
        ("2..4x5", "a.var(), a.var([1], False), a.std([0], correction=0.5, keepdim=True), torch.var_mean(a, [1]), torch.std_mean(a)"),
        ("1..4x5", "(a * 100).logsumexp([1]), a.logsumexp([0, 1], True)"),
        ("1..4x5", "torch.norm(a, 1, [1]), torch.norm(a), torch.frobenius_norm(a, [0, 1]), torch.linalg_norm(a, 3, [1])"),
        ("4x5", "torch.linalg_vector_norm(a, float('inf'), [0]), torch.linalg_vector_norm(a.round(), 0, [1], True)"),
        ("1..4x5 5", "torch.cosine_similarity(a, b), torch.cosine_similarity(a, b * 0, 0)"),
    ]
    sorting: [
        ("1..4x3..9 6", "a.topk(3), a.topk(1, 0, False), b.topk(2), b.log().topk(5)[0]"),
        ("2..9x3 6", "a.sort(0), b.sort(-1, True), a.argsort(1)"),
    ]
}
