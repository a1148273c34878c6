"""What triggers need of a forge, laid over tests/rigs/mock_forge: times, histories and forks."""
