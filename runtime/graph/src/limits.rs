//! Bounds on what a model may ask for.

use crate::{Result, ensure};

/// Each default is above what real models need.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Bytes in one tensor, and in one plan's working memory.
    pub memory: usize,
    /// Operators in a file, and in the graph traced from it.
    pub nodes: usize,
    pub rank: usize,
    /// Depth of subgraphs and functions.
    pub nesting: usize,
    /// Loop iterations in one run, all loops together.
    pub loop_trips: usize,
}

impl Default for Limits {
    fn default() -> Self {
        let memory = usize::try_from(32_u64 << 30).unwrap_or(isize::MAX as usize);
        Self { memory, nodes: 1_000_000, rank: 16, nesting: 32, loop_trips: 1_000_000 }
    }
}

impl Limits {
    pub fn check_memory(&self, bytes: usize) -> Result<()> {
        ensure!(bytes <= self.memory, Limit, "{bytes} bytes exceed the memory limit of {}", self.memory);
        Ok(())
    }

    pub fn check_nodes(&self, nodes: usize) -> Result<()> {
        ensure!(nodes <= self.nodes, Limit, "the model exceeds the limit of {} nodes", self.nodes);
        Ok(())
    }

    pub fn check_rank(&self, rank: usize) -> Result<()> {
        ensure!(rank <= self.rank, Limit, "rank {rank} exceeds the rank limit of {}", self.rank);
        Ok(())
    }
}
