"""Any penalty, on the few features that matter: predict them, solve, check all, and grow."""
