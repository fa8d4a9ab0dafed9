"""`infer`: runs chosen for one data set."""
