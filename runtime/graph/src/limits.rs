//! Bounds on what a model may ask for.

use std::sync::OnceLock;

use crate::{Result, ensure};

/// Each default is above what real models need.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Bytes in one tensor, and in one plan's working memory. By default, the machine's or container's memory.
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
        static MEMORY: OnceLock<usize> = OnceLock::new();
        let memory = *MEMORY.get_or_init(|| {
            usize::try_from(machine_memory().unwrap_or(64 << 30)).unwrap_or(usize::MAX).min(isize::MAX as usize)
        });
        Self { memory, nodes: 1_000_000, rank: 16, nesting: 32, loop_trips: 1_000_000 }
    }
}

/// Linux grants more memory than it has, and kills the process that touches it: a refusal must come from us.
fn machine_memory() -> Option<u64> {
    let number_after = |path, label| {
        let text = std::fs::read_to_string(path).ok()?;
        text.strip_prefix(label)?.split_whitespace().next()?.parse::<u64>().ok()
    };
    let physical = number_after("/proc/meminfo", "MemTotal:")?.saturating_mul(1024);
    Some(number_after("/sys/fs/cgroup/memory.max", "").map_or(physical, |container| container.min(physical)))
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
