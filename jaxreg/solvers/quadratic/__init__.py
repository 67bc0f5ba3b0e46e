"""Methods for a quadratic plus a penalty, on one working set."""
