//! Bounds on what a model may ask for.

use std::path::Path;
use std::sync::OnceLock;

use crate::{Result, ensure};

/// Each default is above what real models need.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Bytes in one tensor, and in one plan's working memory. By default, the machine's memory or its cgroup's.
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
            let bytes = machine_memory(|path| std::fs::read_to_string(path).ok());
            usize::try_from(bytes.unwrap_or(64 << 30)).unwrap_or(usize::MAX).min(isize::MAX as usize)
        });
        Self { memory, nodes: 1_000_000, rank: 16, nesting: 32, loop_trips: 1_000_000 }
    }
}

/// Linux grants more memory than it has, and kills the process that touches it: a refusal must come from us.
fn machine_memory(read: impl Fn(&Path) -> Option<String>) -> Option<u64> {
    let number_after = |path: &Path, label| read(path)?.strip_prefix(label)?.split_whitespace().next()?.parse().ok();
    let mut least = u64::saturating_mul(number_after("/proc/meminfo".as_ref(), "MemTotal:")?, 1024);
    let groups = read("/proc/self/cgroup".as_ref()).unwrap_or_default();
    for line in groups.lines() {
        let (mount, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("/sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        // Every group above ours limits it too. A container has its own group at the mount, whatever its path.
        for folder in Path::new(group.trim_start_matches('/')).ancestors() {
            least = least.min(number_after(&Path::new(mount).join(folder).join(file), "").unwrap_or(u64::MAX));
        }
    }
    Some(least)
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

#[cfg(test)]
mod tests {
    use super::*;

    fn memory(groups: &str, limits: &[(&str, &str)]) -> Option<u64> {
        let system = [("/proc/meminfo", "MemTotal:  8 kB\nMemFree:  1 kB\n"), ("/proc/self/cgroup", groups)];
        let files = [&system, limits].concat();
        machine_memory(|wanted| files.iter().find(|(path, _)| wanted == Path::new(path)).map(|file| file.1.into()))
    }

    #[test]
    fn memory_is_the_least_of_the_machines_and_every_enclosing_cgroups() {
        let nested = [("/sys/fs/cgroup/a/b/memory.max", "max\n"), ("/sys/fs/cgroup/a/memory.max", "3000\n")];
        assert_eq!(memory("0::/a/b\n", &nested), Some(3000));
        assert_eq!(memory("0::/other\n", &nested), Some(8192));
        assert_eq!(memory("0::/\n", &[("/sys/fs/cgroup/memory.max", "2000\n")]), Some(2000));
        assert_eq!(memory("0::/\n", &[("/sys/fs/cgroup/memory.max", "9000\n")]), Some(8192));
        let version_1 = [("/sys/fs/cgroup/memory/memory.limit_in_bytes", "1000\n")];
        assert_eq!(memory("5:cpu:/\n4:memory:/docker/1f\n0::/\n", &version_1), Some(1000));
    }
}
