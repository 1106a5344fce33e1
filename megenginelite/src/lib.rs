//! Run .mge and ONNX models on AMD GPUs, Hygon DCUs, NVIDIA GPUs and CPUs.
