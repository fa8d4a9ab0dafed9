"""The rational model: the linear system c = b(y) + A(y)·c that the reduced coordinates satisfy, learned from runs."""
