"""Labels that agree with a similarity: relax, round, polish, and certify a bound."""
