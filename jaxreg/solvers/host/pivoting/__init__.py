"""The lasso and the elastic net for least squares, by block pivoting on a swept Gram."""
