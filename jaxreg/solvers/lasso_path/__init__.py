"""The least-squares lasso and elastic net, by block principal pivoting along the path."""
