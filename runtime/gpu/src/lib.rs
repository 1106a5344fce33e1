//! HIP and CUDA kernels for the megenginelite runtime.
