"""The parts of tests/rigs/mock-forge."""
