"""The functions of Stan's reference that minippl does not have."""

COMPLEX = (
    "complex_schur_decompose complex_schur_decompose_t complex_schur_decompose_u conj eigendecompose "
    "eigenvalues eigenvectors fft fft2 get_imag get_real inv_fft inv_fft2 polar proj to_complex arg norm"
)
OTHERS = "dae dae_tol"


def reason(name: str) -> str | None:
    """Why a function or a distribution of Stan cannot be used; None if Stan has no such name either."""
    if name in COMPLEX.split():
        return f"complex numbers are not supported, so neither is '{name}'"
    if name in OTHERS.split():
        return f"Stan's '{name}' is not supported"
    return None
