"""The functions of Stan's reference that minippl does not have."""

import re

FEATURES = {
    "complex numbers": (
        r"arg|conj|norm|polar|proj|get_(real|imag)|to_complex|(inv_)?fft2?"
        r"|eigen(decompose|values|vectors)|complex_schur_decompose(_[tu])?"
    ),
    "differential-algebraic equations": r"dae(_tol)?",
    "embedded Laplace approximations": r"laplace_(marginal|latent)\w*|generate_laplace_options",
    "the cumulative functions of the Wiener distribution": r"wiener_lc?cdf_unnorm",
    "functions that Stan's reference does not describe": r"(lkj_cov|poisson_binomial)(_\w+)?|student_t_qf",
    "the integrators of Stan 2.40": r"integrate_1d_(double_exponential|gauss_kronrod)(_tol)?",
}


def reason(name: str) -> str | None:
    """Why a function or a distribution of Stan cannot be used; None if it is not one of these."""
    for feature, names in FEATURES.items():
        if re.fullmatch(names, name):
            return f"{feature} are not supported, so neither is '{name}'"
    return None
