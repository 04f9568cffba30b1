"""Simulators that step many copies themselves: Gymnasium's `VectorEnv`, and EnvPool."""
