//! Inverses, determinants and solutions. A zero on each diagonal makes pivoting necessary.

super::tables! {
    square_matrices: [
        ("1..3x3x3", "m = a * (1 - torch.eye(3)) / 4 + 3 * torch.eye(3).roll(1, 0)\nreturn m.inverse(), torch.linalg_inv(m), torch.linalg_inv_ex(m), m.matrix_power(-2)"),
        ("2x4x4", "a.det(), torch.linalg_det(a), torch._linalg_det(a)[0], a.slogdet(), torch.linalg_slogdet(a), torch._linalg_slogdet(a)[1], a.logdet(), (a * 0).det()"),
        ("2x3x3 3x3 3", "m = a * (1 - torch.eye(3)) / 4 + 3 * torch.eye(3).roll(1, 0)\nreturn torch.linalg_solve(m, b), torch.linalg_solve(m, b, left=False), torch.linalg_solve_ex(m, c), torch._linalg_solve_ex(m, b)[0]"),
    ]
    triangular_matrices: [
        ("2x7x7 7x7", "m = a / 4 + 2 * torch.eye(7)\nreturn torch.linalg_solve_triangular(m, b, upper=True), torch.linalg_solve_triangular(m, b, upper=False, left=False, unitriangular=True)"),
    ]
}
