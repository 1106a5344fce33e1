//! Raw bindings to MegEngine Lite, HIP and CUDA, loaded at run time.
