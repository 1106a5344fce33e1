//! Keeps two outputs of one run out of the same memory.

use std::ops::Range;

use megenginelite_graph::{Result, bail};
use smallvec::SmallVec;

use super::ports::Port;

/// The addresses of the outputs placed so far: sorted, and none empty.
#[derive(Default)]
pub(super) struct OutputRanges<'a>(SmallVec<[(Range<usize>, &'a Port); 8]>);

impl<'a> OutputRanges<'a> {
    pub(super) fn claim(&mut self, output: &'a Port, first: *mut u8, bytes: usize) -> Result<()> {
        // A run that starts over asks for its outputs again.
        self.0.retain(|(_, other)| !std::ptr::eq(*other, output));
        let range = first.addr()..first.addr().saturating_add(bytes);
        if range.is_empty() {
            return Ok(());
        }
        let next = self.0.partition_point(|(taken, _)| taken.end <= range.start);
        if let Some((_, other)) = self.0.get(next).filter(|(taken, _)| taken.start < range.end) {
            bail!(
                InvalidArgument,
                "outputs {:?} and {:?} were given the same memory",
                other.setup.name,
                output.setup.name
            );
        }
        self.0.insert(next, (range, output));
        Ok(())
    }
}
