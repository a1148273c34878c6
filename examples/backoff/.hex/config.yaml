checks:
  1-examples: [./check, examples] # at attempts 0, 1 and 2
  2-boundary: [./check, boundary] # at attempts 3 and 4
  3-property: [./check, property] # over 0 to 10: within [1, 8], doubles until 8, then stays
  4-always-doubles: [./check, always-doubles] # over 0 to 10
