//! Runs the code objects of AMD's real compiler, an instruction at a time.
//!
//! Instructions are taken from `llvm-objdump`'s listing, where they look alike from gfx9 to gfx12. Blocks run one after
//! another, and in a block each wave runs alone up to a barrier. Every access takes effect at once; what the hardware
//! would not guarantee without a wait, a barrier or a fence is found by bookkeeping, and is an error.

mod access;
mod alu;
mod arithmetic;
mod block;
mod decode;
mod float;
mod matrix;
mod object;
mod profile;
mod races;
mod syntax;
#[cfg(test)]
mod tests;
mod wave;

pub use block::run;
pub use object::{CodeObject, Kernel};

/// One launch of a kernel.
pub struct Dispatch<'a> {
    pub name: &'a str,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub arguments: Vec<Vec<u8>>,
}

/// What went wrong, for the person who reads the test's output.
type Result<T = ()> = std::result::Result<T, String>;
