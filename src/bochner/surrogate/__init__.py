"""From runs to a surrogate: checking, fitting, validating and blending; and the statistics of the result."""
