//! Readers of .mge and ONNX models for the megenginelite runtime.
