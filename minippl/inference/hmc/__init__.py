"""Hamiltonian Monte Carlo: the No-U-Turn Sampler and its warm-up."""
