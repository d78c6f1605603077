"""The command line, the server, the report, grids, the benchmark and the PyTorch baselines."""
