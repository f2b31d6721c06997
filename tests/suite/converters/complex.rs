//! Complex numbers and Fourier transforms.

super::tables! {
    parts: [
        ("1..3x4 4", "z = torch.complex(a, b)\nreturn z, torch.real(z), torch.imag(z), z.abs(), z.angle(), torch.view_as_real(z), z.conj() * 1, torch.adjoint(z) * 1, torch.view_as_real_copy(z)"),
        ("3x2 3", "return torch.view_as_complex(a), torch.view_as_complex_copy(a), torch.polar(a[:, 0].abs(), b)"),
    ]
    linear_operators: [
        ("2..4x4 4", "z = torch.complex(a, b)\nreturn z + a, 2 - z, z[1:].t().flatten(), torch.cat([z, z.flip(0)]).sum(0), torch.where(a > 0, z, b), torch.ones_like(z), z.to(9).mean()"),
        ("3x4 3x4", "z = torch.complex(a, b)\nreturn z * z.roll(1, 0), z @ z.t(), z * a, torch.einsum('ij,kj->ik', [z, z]), z * 0.5, a.to(9) * z"),
        ("3x4 3x4", "z = torch.complex(a, b)\ny = torch.zeros_like(z)\ny[:, :2] = z[:, 2:] * z[:, :2]\ny[0] += z[1]\ny *= z\nreturn y"),
    ]
    functions: [
        ("3x4 3x4", "z = torch.complex(a, b)\nreturn z / z.flip(0), z / 2, z.exp(), z.log(), z.sqrt(), z.square(), z.reciprocal(), z.sgn(), z.sigmoid(), torch.silu(z), z.sin(), z.cos(), z ** 3, z ** 0.3, z == z.flip(0), z != a"),
    ]
    short_transforms: [
        ("1..3x6", "torch.fft_fft(a), torch.fft_ifft(a, 9, 0), torch.fft_rfft(a, 5, -1, 'ortho'), torch.fft_irfft(a), torch.fft_hfft(a, 7), torch.fft_ihfft(a)"),
        ("2x3x4 2x3x4", "z = torch.complex(a, b)\nreturn torch.fft_fft2(z), torch.fft_ifft2(z), torch.fft_rfft2(a), torch.fft_irfft2(z), torch.fft_hfft2(z), torch.fft_ihfft2(a)"),
        ("2x3x4 2x3x4", "z = torch.complex(a, b)\nreturn torch.fft_fftn(z), torch.fft_ifftn(z, [2, 5]), torch.fft_rfftn(a), torch.fft_irfftn(z), torch.fft_hfftn(z), torch.fft_ihfftn(a)"),
        ("3x4 3x4", "z = torch.complex(a, b)\nreturn torch._fft_c2c(z, [0, 1], 1, False), torch._fft_r2c(a, [1], 0, True), torch._fft_c2r(z, [1], 2, 7)"),
        ("2x2..9", "torch.fft_fftshift(a), torch.fft_ifftshift(a, [1]), torch.fft_fftfreq(a.size(1), 0.5), torch.fft_rfftfreq(a.size(1)), torch.fft_irfft(torch.fft_rfft(a), a.size(1))"),
    ]
    long_transforms: [
        ("2x4096", "torch.fft_rfft(a, None, -1, 'ortho')"),
        ("1031", "torch.fft_ifft(a, None, -1, 'ortho')"),
        ("2x300..700", "torch.fft_rfft(a, None, -1, 'ortho')"),
    ]
    short_time_transforms: [
        ("2x40..70", "torch.stft(a, 16, 4, 12, torch.hann_window(12), False, None, True), torch.stft(a[0], 9, 5, None, self.w([9]), True, False, False)"),
        ("2x9x5..8 2x9x5..8", "z = torch.complex(a, b)\nreturn torch.istft(z, 16, 4, None, torch.hann_window(16)), torch.istft(z, 16, 5, None, torch.hamming_window(16), False, True, None, 30)"),
    ]
    doubles: [
        ("2..5x3", "(a.to(7) * torch.linspace(0, 1, 3, dtype=7)).sin().to(6), a.to(7).sum(0), a.sum(dtype=7) * a"),
    ]
}
