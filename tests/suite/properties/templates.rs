//! The steps that random programs are made of, in the part of TorchScript that Python reads too.
//!
//! Templates are separated by `|` or a line's end. One is an expression, or statements that end in `;` and assign
//! to `V`. The rest of its capitals are filled at random:
//!
//! | Word | Stands for |
//! |---|---|
//! | `X`, `Y`, `Z` | Variables |
//! | `F` | A floating-point variable, which `F3`, `F4` and `F5` bring to that rank |
//! | `Q`, `R` | Variables that nothing has rounded, so that a discontinuous operator sees the same bits on both sides |
//! | `D`, `E`, `P` | Axes of the first of `X`, `F` and `Q` that is there, and an order of its axes |
//! | `I`, `N`, `H`, `K` | A small index, a small count, a number of halvings and a truth value |
//! | `S`, `T` | Scale factors |
//!
//! `n`, `ids`, `keep` and `long` are the inputs of [`super::inputs::OPTIONAL`]. A template keeps its results near 1,
//! because one tolerance serves for all. Thresholds are .317, which no mean or interpolation of integers lands on.

pub const FACTORS: [f64; 14] = [0.3, 0.5, 0.6, 0.75, 1.0, 1.05, 1.1, 1.25, 1.5, 1.7, 2.0, 2.2, 2.5, 3.3];

pub const OPERATORS: &str = "\
    X.relu() | X.tanh() | X.sigmoid() | X.abs() | -X | X.sin() | torch.gelu(X) | torch.leaky_relu(X, .2)
    X.clamp(-1, N) | X * .5 + I | X * I | torch.rsub(X, N) | X / N | X + Y | X - Y | X * Y.tanh() | X.maximum(Y)
    X + X.size(D) | X / X.numel() | X.add(Y, alpha=2) | torch.where(X > .317, Y, Z) | X.masked_fill(Y < .317, I)
    X > .317 | X.float() | (X > .317).long() | Q.type_as(Y > 0) | Q.type_as(Y) | X.sum([D], K) | X.mean([D, E], K)
    X.amax([D], K) | X.sum() | X.min(D, K)[0] | (X > .317).int().argmax(D, K)
    (X > .317).any(D) | X.var([D], False, K) | X.cumsum(D) | X.softmax(D) | X.log_softmax(D) | X.sort(D, K)[0]
    X.topk(N, D)[0] | X.tril(I) | torch.layer_norm(X, [X.size(-1)], None, None, .5)
    X.tanh() @ Y.tanh() | X.tanh() @ X.tanh().transpose(-1, -2)
    torch.linear(X, self.w([3, 4]), self.w([3])) | X * self.w([4]) + self.w([4]) | X + self.w([9])[:X.size(-1)]
    torch.conv1d(F3[:, :2], self.w([3, 2, 2]), self.w([3]), [N], [1]) | torch.linear(F[..., :2], self.w([4, 2]))
    torch.conv2d(F4[:, :1], self.w([3, 1, 1, 2]), None, [N], [1])
    torch.max_pool2d(X, [2], [N], [1], [1], K) | torch.avg_pool1d(X, [2], [N], [1], K)
    torch.adaptive_avg_pool1d(X, [N]) | torch.upsample_nearest1d(X, None, [2.])
    torch.cat([X, Y], D) | torch.cat([X, X * 2], D) | torch.stack([X, Y], D) | X.flip([D]) | X.roll([I], [D])
    X.repeat_interleave(N, D) | X.tile([N, 1]) | torch.pad(X, [N, I]) | torch.pad(X, [1, N], 'replicate') | X.clone()
    X.index_select(D, torch.tensor([N - 1, 0])) | X.gather(D, (X > .317).long()) | X[torch.tensor([I, 0])]
    torch.zeros_like(X) | torch.ones(X.size()) | torch.arange(X.size(D)) | self.w([N, 4]) | X.new_full([X.size(D), N], I)";

pub const VIEWS: &str = "\
    X.transpose(D, E) | X.permute(P) | X.movedim(D, E) | X.t() | X.select(D, I) | torch.slice(X, D, I)
    torch.slice(X, D, None, I) | torch.slice(X, D, I, None, N) | torch.slice(X, D, 0, X.size(E))
    torch.slice(X, D, X.size(D) // 2) | X.narrow(D, I, N) | X[..., ::2]
    X.unsqueeze(D) | X.squeeze(D) | X[None] | X.flatten(D) | X.flatten() | X.view([-1]) | X.reshape([X.size(D), -1])
    X.view([-1, X.size(-1)]) | X.reshape([-1, 2]) | X.unflatten(D, [-1, N]) | X.reshape_as(Y) | X.contiguous()
    X.expand_as(Y) | X[None].expand([N] + list(X.size())) | X.chunk(2, D)[I] | X.split(N, D)[I] | X.unbind(D)[I]
    X.diagonal(I, D, E) | X.unfold(D, 2, 2) | X.detach() | X.type_as(F)";

// A source is cloned, because libtorch leaves a write undefined when it overlaps what it reads.
pub const WRITES: &str = "\
    X.add_(N) | X.mul_(I) | X.neg_() | X.relu_() | X.tanh_() | X.zero_() | X.fill_(I) | X.clamp_(-1, 1)
    X.add_(Y.clone()) | X.mul_(Y.tanh()) | F.copy_(Y.clone()) | X.copy_(Q.clone()) | X.copy_(X.flip([D]))
    X.masked_fill_(Y > .317, I) | X.select(D, I).add_(N) | torch.slice(X, D, I, None, N).mul_(2) | X.cumsum_(D)
    X.index_fill_(D, torch.tensor([0]), I) | X.index_put_([torch.tensor([I])], (Y > .317).sum().to(X.dtype))
    X.triu_(I) | X.unsqueeze_(D) | X.transpose_(D, E)";

/// Each program takes about a third of its steps from one of these.
pub const THEMES: [&str; 5] = [RESIZING, ARITHMETIC, EMPTY_AXES, GUARDS, HALF_PRECISION];

const RESIZING: &str = "\
    torch.upsample_nearest1d(F3, None, [S]) | torch.upsample_nearest2d(F4, None, [S, T])
    torch.upsample_nearest2d(F4, None, [S, S]) | torch.upsample_nearest3d(F5, None, [1., S, T])
    torch._upsample_nearest_exact1d(F3, None, [S]) | torch._upsample_nearest_exact2d(F4, None, [S, T])
    torch.upsample_linear1d(F3, None, K, [S]) | torch.upsample_bilinear2d(F4, None, K, [S, T])
    torch.upsample_bilinear2d(F4, None, False, [S, S]) | torch.upsample_bicubic2d(F4, None, K, [S, T])
    torch.upsample_trilinear3d(F5, None, K, [1., S, T])
    torch.upsample_linear1d(F3, [torch.floor(F.size(-1) * S) + 1], K, None)
    torch.upsample_nearest1d(F3, [Y.size(0) + N], None)
    V = F3;for _ in range(H):;  V = torch.avg_pool1d(torch.pad(V, [0, V.size(2) % 2]), [2]);
    V = F3;for _ in range(H):;  V = torch.max_pool1d(V, [2], [2], [0], [1], True);
    V = X;for _ in range(H):;  V = torch.slice(V, D, 0, (V.size(D) + 1) // 2);V = V.clone();";

// PyTorch leaves the order of ties open unless a sort is stable, so the others give only what any order would.
const ARITHMETIC: &str = "\
    Q % .1 | Q // .1 | Q.fmod(-.3) | Q % -S | (Q * 2).round() / 2 % .1 | (Q * 2).round() / 2 // .1 | Q.round().fmod(.2)
    Q * 1e7 % 6.2831855 | Q % (R.abs() + .25) | Q // (R.abs() + .25) | Q.fmod(R.abs() + .25) | Q % N | Q // -N
    Q.round().div(.2, rounding_mode='floor') | Q.round().div(-.2, rounding_mode='trunc')
    Q.round().sort(stable=True, dim=D, descending=K)[1] | (X > .317).long().argsort(stable=True, dim=D, descending=K)
    Q.relu().gather(D, Q.relu().argsort(D, K)) | Q.round().argsort(D, K).sort(D)[0]
    Q.round().max(D, K)[1] | Q.round().argmin(D, K)
    X + int(ids[0].item() / 3) % 7 | X + int(ids[0].item()) * int(ids[1].item()) % 5 | X + int(ids[1].item()) // N % 4
    X + (float(ids[0].item()) + .5) % 2 | X + int(int(ids[0].item()) * S) % 3 | X * float(Q.amax().item())
    X + int((Y > .317).sum().item()) % 3 | X + int(int((Y > .317).sum().item()) * S) % 3
    X + torch.floor(float(Q.amax().item()) * 10) % 3 | X + 1 if int(ids[0].item()) % 2 == 0 else X - 1";

const EMPTY_AXES: &str = "\
    X[1:] | torch.slice(X, D, N) | torch.slice(X, D, None, -N) | X[1:] - X[:-1] | (X[1:] > .317).all()
    (torch.slice(X, D, N) > .317).all(E, K) | (torch.slice(X, D, N) > .317).any(E, K) | (X > .317).all(D, K)
    (X > .317).any() | torch.slice(X, D, N).sum([E], K) | torch.slice(X, D, N).mean([E], K) | X.mean()
    torch.slice(X, D, N).tanh().prod(E, K) | X.tanh().prod() | torch.slice(X, D, N).logsumexp([E], K)
    torch.slice(X, D, N).amax([E], K) | torch.slice(X, D, N).amin([E], K) | torch.slice(Q, D, N).argmax(E, K)
    torch.slice(X, D, N).var([E], False, K) | torch.slice(Q, D, N).std([E], True, K) | X.nansum([D], K)
    torch.linalg_vector_norm(torch.slice(X, D, N), N, [E], K) | (torch.slice(X, D, N) > .317).count_nonzero(E)
    torch.slice(X, D, N).cumsum(E) | torch.slice(X, D, N).softmax(E) | torch.slice(X, D, N).sort(E, K)[0]
    F[..., 1:].tanh() @ F[..., 1:].tanh().transpose(-1, -2) | torch.cat([torch.slice(X, D, N), X], D)";

const GUARDS: &str = "\
    X + 1 if X.size(D) > 1 else X - 1 | X if X.size(D) > N else -X | X * 2 if X.size(D) == N else X * 3
    X + 1 if X.size(D) % 2 == 0 else X - 1 | X + 1 if X.numel() % 3 != 1 else X - 1
    X + 1 if X.size(D) <= Y.size(-1) else X - 1 | X + 1 if X.size(D) + Y.size(0) > Z.size(-1) + N else X - 1
    X + 1 if X.size(D) + Y.size(-1) == Z.size(0) + N else X - 1 | X + 1 if X.size(D) * Y.size(0) < 9 else X - 1
    X + 1 if X.size(D) > 2 and Y.size(0) < 4 or Z.size(-1) == 3 else X - 1
    X + 1 if X.size(D) // 2 >= max(Y.size(0) - 2, 1) else X - 1 | X + 1 if X.size(D) * S > 3.3 else X - 1
    X + 1 if torch.ceil(X.size(D) / N) == 2 else X - 1 | X + 1 if torch.floor(X.size(D) * S) % 2 == 0 else X - 1
    X + 1 if int(X.size(D) / S) > Y.size(0) else X - 1 | X + int(X.size(D) * S) | X + torch.ceil(X.size(D) / S)
    X * (X.size(D) + 1) ** -.5 | X + min(X.size(D), Y.size(0)) | X[..., :torch.ceil(X.size(-1) * .6)].clone()
    X + torch.arange(.5, X.size(-1)) | torch.arange(0, X.size(D), S) | torch.pad(X, [0, -X.size(-1) % N])
    X + n | X * (n / 4) | X + n % 2 | X + 1 if n > 2 else X - 1 | X + 1 if n < X.size(D) else X - 1 | X[:n].clone()";

const HALF_PRECISION: &str = "\
    torch.linear(F[..., None], self.w([4, 1]), self.w([4])) | torch.conv1d(F.reshape([1, 1, -1]), self.w([2, 1, 1]))
    X.tanh() @ X.tanh().transpose(-1, -2) | torch.linear(F[..., None] * 3000, self.w([2, 1])) / 3000
    (torch.linear(X.tanh()[..., None], self.w([4, 1])) + (1 - keep).float() * -1e9).softmax(-1)
    (torch.linear(X.tanh()[..., None], self.w([4, 1])) + torch.where(keep > 0, 0., -3e38)).softmax(-1)
    torch.linear(X.tanh()[..., None], self.w([4, 1])).masked_fill(keep == 0, -1e9).softmax(-1)
    V = torch.linear(X.tanh().reshape([1, 1, -1, 1]), self.w([8, 1]));\
        V = torch.scaled_dot_product_attention(V, self.w([1, 1, 4, 8]), self.w([1, 1, 4, 8]), (keep[None] - 1) * 1e9);
    torch.linear(ids.float(), self.w([4, 2])) / 1e8 | torch.linear(ids * .5, self.w([3, 2])).relu() / 1e8
    torch.linear(X.tanh()[..., None], self.w([2, 1])) * ids / 1e8
    V = torch.linear(long, self.w([4, 4])).relu() * 8;V = V.t() @ V / long.size(0) / 64;
    (torch.linear(long, self.w([4, 4])).relu() * 64).sum([0]) / long.size(0) / 64
    (torch.linear(long, self.w([4, 4])).relu() * 64).cumsum(0)[-1] / long.size(0) / 64
    torch.ones([1, long.size(0)]) @ (long.abs() * 64) / long.size(0) / 64
    torch.linear(long, self.w([4, 4])).softmax(0).t() @ long.abs()";
