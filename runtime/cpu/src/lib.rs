//! CPU kernels for the megenginelite runtime.
