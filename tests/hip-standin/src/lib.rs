//! A strict stand-in for libamdhip64 and hiprtc that runs kernel source, or AMD's machine code, on the CPU. See README.md.
#![cfg(target_os = "linux")]

mod api;
mod capture;
mod compiler;
mod crash;
mod emulator;
mod lanes;
mod memory;
mod module;
mod pose;
mod report;
mod runtime;
mod settings;
mod source;
mod status;
mod stream;
#[cfg(test)]
mod tests;
