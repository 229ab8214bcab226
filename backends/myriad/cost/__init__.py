"""The cost model, by which the compiler plans, benchmarks compare blobs and `ncc estimate` predicts their speed."""
