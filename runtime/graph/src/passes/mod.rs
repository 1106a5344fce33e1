//! Rewrites that keep a graph's meaning and make it faster.
