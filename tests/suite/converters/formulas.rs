//! Operators that TensorRT has no layer for, and that are formulas over single elements.

super::tables! {
    logarithms: [
        ("1..9x5 5", "x = (a.round() * 2).relu()\nreturn x.xlogy(b), torch.xlogy(2, b), torch.special_xlogy(x, 3), torch.special_xlog1py(x, b), torch.special_entr(a.round() * b)"),
        ("1..9x5 5", "x, y = a.relu().log(), b * 60\nreturn x.logaddexp(y), x.logaddexp(x), (-x).logaddexp(-x), a.logaddexp2(y)"),
        ("40 40:i32", "a.ldexp(b), a.ldexp(a), (a * 1e-30).ldexp(b + 130) / 1e9, (a * 40).exp().frexp(), b.float().frexp(), (a / a.round()).frexp()"),
        ("9", "torch.special_exp2(a), torch.special_expm1(a), torch.special_log1p(a), torch.special_logit(a, -1.), a.logit(.6)"),
    ]
    special: [
        ("1..99", "x = a * 4\nreturn x.erfc().log(), torch.special_erfc(a / 0), torch.special_erfcx(x), torch.special_erfcx(a.abs() * 1e4), torch.special_ndtr(x), torch.special_log_ndtr(x * 9)"),
        ("1..99", "(a / 1.9).erfinv(), torch.special_erfinv(a.round()), torch.special_ndtri((a * 20 - 40).exp()), torch.special_ndtri(a), torch.special_ndtri(a.round())"),
        ("1..99 9:i32", "(a * 9).lgamma(), torch.special_gammaln((a * 20).exp()), b.lgamma(), (a + 4).mvlgamma(3), torch.special_multigammaln(a + 3, 1)"),
        ("1..99", "x = a * 20\nreturn x.i0(), torch.special_i0(a), torch.special_i0e(x * x), torch.special_i1(x), torch.special_i1e(x), a.sinc(), torch.special_sinc(a.round())"),
        ("1..99 9:i32", "(a * 9).digamma(), torch.special_digamma((a * 20).exp()), torch.special_psi(b + 1)"),
    ]
    signs_and_steps: [
        ("1..40 40:i32", "a.round().signbit(), b.signbit(), a.angle(), a.copysign(a.flip([0]).round()), b.copysign(-1), a.round().heaviside(a)"),
        ("1..9x1 9", "a.hypot(b), (a * 1e30).hypot(b * 1e30), a.round().hypot(b.round()), a.log().fmax(b.log()), a.log().fmin(b), (a / 0).atan2(b / 0)"),
        ("1..40", "a.round(decimals=2), (a * 900).round(decimals=-2), a.remainder(float('inf')), a.fmod(float('-inf'))"),
        ("1..9x1 9", "x = (a / a.round()).sqrt()\nreturn x.isposinf(), (-x).isneginf(), x.isreal(), a.isclose(b, .2, .3), x.isclose(x.t(), 1., 0., True), torch.hardshrink(x), torch.threshold(x, 1, 2)"),
        ("1..9x5", "torch.elu(a, 1.5, 2, 0.7), torch.celu(a, -0.5), torch.rrelu(a, .1, .4), torch._safe_softmax((a - 1).relu().log(), 1), torch.log_sigmoid_forward(a)[0]"),
    ]
    integers: [
        ("1..9x1:i32 9:i32 9:i64", "a.bitwise_and(b), (a * 200000001).bitwise_or(b), a.bitwise_xor(b * 77), (c * -999999999999).__and__(a), a.__and__(6), a.__or__(-3)"),
        ("30:u8 30:u8 30:i8 30:i8", "a & b, a | 129, a ^ b, c & d, c ^ d, a.__lshift__(b % 10), a.__rshift__(b % 10), c.__rshift__(d % 10)"),
        ("1..40:i32 3x1:i64", "a.bitwise_left_shift(a * 4), (a * 99999).bitwise_right_shift(a.flip([0]) * 4), b.__lshift__(62), (-b).__rshift__(63)"),
        ("1..20x1:i32 20:i32", "(a * 1134903170).gcd(b * 701408733), (a + 1).lcm(b - 1)"),
        ("1..20x1:i32 20:i32", "a.pow(b)"),
        ("9:bool 9:bool", "a.add(b, alpha=2), a.add(b, alpha=-1), a.add(b, alpha=0)"),
        ("30:u8 30:u8 30:i8", "a.pow(b), c.pow(9), a.gcd(b), c.gcd(c.flip([0]))"),
    ]
    losses: [
        ("1..4x5 1..4x5", "[[torch.mse_loss(a, b, r), torch.l1_loss(a, b, r), torch.smooth_l1_loss(a, b, r, .7), torch.huber_loss(a, b, r, .7)] for r in range(3)], torch.smooth_l1_loss(a, b, 0, 0.)"),
        ("1..4x5 5", "p, q = a.clamp(0, 1), a.cos().abs()\nreturn torch.binary_cross_entropy(p, q, b, 0), torch.binary_cross_entropy_with_logits(a * 50, p, b, b.exp()), torch.kl_div(a, p, 0), torch.kl_div(a, -q, 2, log_target=True)"),
        ("1..4x5", "y = a.flip([1]).sign()\nreturn torch.soft_margin_loss(a, y), torch.hinge_embedding_loss(a, y, .5, 0), torch.margin_ranking_loss(a, a.cos(), y, .2), torch.poisson_nll_loss(a, a.abs(), True, True, 1e-8, 0), torch.poisson_nll_loss(a.abs(), y, False, False, .1, 1)"),
        ("1..4x5 1..4x5", "torch.cosine_embedding_loss(a, b, a[:, 0].sign(), -.5, 0), torch.cosine_embedding_loss(a[0], b[0], a.sum().sign()), torch.triplet_margin_loss(a, b, a.cos(), 2., 3., .1, True, 0), torch.triplet_margin_loss(a[0], b[0], -a[0])"),
    ]
    class_losses: [
        ("1..4x3x5 1..4x5:i64 3", "[torch.cross_entropy_loss(a, b, c.exp(), r, 1, .2) for r in range(3)], torch.cross_entropy_loss(a, a.softmax(1), c, 1, -100, .1), torch.cross_entropy_loss(a[0, :, 0], b[0, 0])"),
        ("2x3x4x5 2x4x5:i64", "torch.nll_loss2d(a, b), torch.nll_loss_nd(a, b - 100 * (b == 0), None, 0), torch.nll_loss(a[:, :, 0, 0], b[:, 0, 0], self.w([3]), 2)"),
        ("1..6x4 1..6x4:i64", "torch.multi_margin_loss(a, b[:, 0], 2, .5, self.w([4]), 0), torch.multi_margin_loss(a[0], b[0, 0]), torch.multilabel_margin_loss(a, b * 2 - 1, 0), torch.multilabel_margin_loss(a[0], b[0], 0)"),
    ]
    aliases: [
        ("3x4", "a.absolute(), a.negative(), a.arcsin(), a.arccos(), a.arctan(), a.arcsinh(), a.arccosh(), a.arctanh(), a.fix(), a.clip(0, 1), torch.special_erf(a), torch.special_round(a)"),
        ("3x4 4", "a.subtract(b), a.multiply(b), a.divide(b), a.true_divide(2), a.arctan2(b), a.not_equal(b), a.less(b), a.less_equal(b), a.greater(b), a.greater_equal(b)"),
        ("3x4", "torch.special_softmax(a, 0), torch.special_log_softmax(a, 1), torch.special_logsumexp(a, [0]), torch.native_dropout(a, .5, False)"),
        ("3x4", "torch.real(a), a.conj(), a.conj_physical(), a.resolve_conj(), a.resolve_neg(), torch.alias_copy(a), torch.detach_copy(a), torch.lift_fresh_copy(a)"),
    ]
}
