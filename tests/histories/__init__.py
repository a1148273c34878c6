"""A generative test of whole histories. README.md says what it covers, and how to run it."""
