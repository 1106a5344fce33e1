//! Keeps blocks of memory that were given back, by size class, for the next taker.

use std::collections::VecDeque;

const LEAST_BLOCK: usize = 256;
/// Size classes from one power of two to the next. A block is at most a quarter larger than what was asked for.
const STEPS: usize = 4;
/// This much may be spare however little was used.
const LEAST_SPARE: usize = 1 << 20;

/// The bookkeeping of a pool whose blocks are `T`s. Those that it returns as surplus are for the caller to free.
///
/// What is spare stays within a limit, and within twice the most that was ever in use. The longest unused go first.
pub struct Spares<T> {
    /// The blocks of each class, each with when it came back; the latest last.
    classes: Vec<VecDeque<(u64, T)>>,
    limit: usize,
    spare: usize,
    in_use: usize,
    most_in_use: usize,
    clock: u64,
}

/// The position and the size of the smallest class that holds `bytes`.
fn class_of(bytes: usize) -> (usize, usize) {
    let bytes = bytes.max(LEAST_BLOCK);
    let shift = (bytes - 1).ilog2() - STEPS.ilog2();
    let steps = ((bytes - 1) >> shift) + 1;
    (shift as usize * STEPS + steps - STEPS - 1, steps.saturating_mul(1 << shift))
}

fn size_of_class(class: usize) -> usize {
    (STEPS + class % STEPS + 1) << (class / STEPS)
}

impl<T> Spares<T> {
    pub fn new(limit: usize) -> Self {
        Self { classes: Vec::new(), limit, spare: 0, in_use: 0, most_in_use: 0, clock: 0 }
    }

    /// The size of a block for `bytes`. One that is too large to be kept is not rounded up.
    pub fn block_bytes(&self, bytes: usize) -> usize {
        let (_, rounded) = class_of(bytes);
        if rounded > self.limit { bytes } else { rounded }
    }

    /// A spare block for `bytes`, which is then in use.
    pub fn take(&mut self, bytes: usize) -> Option<T> {
        let (class, rounded) = class_of(bytes);
        let (_, block) = self.classes.get_mut(class)?.pop_back()?;
        self.spare -= rounded;
        self.note_in_use(bytes);
        Some(block)
    }

    /// Counts a block for `bytes` that the caller has made.
    pub fn note_in_use(&mut self, bytes: usize) {
        self.in_use += self.block_bytes(bytes);
        self.most_in_use = self.most_in_use.max(self.in_use);
    }

    /// Takes back the block that was for `bytes`, and returns the surplus.
    #[must_use]
    pub fn give_back(&mut self, bytes: usize, block: T) -> Vec<T> {
        self.in_use -= self.block_bytes(bytes);
        let (class, rounded) = class_of(bytes);
        if rounded > self.limit {
            return vec![block];
        }
        if self.classes.len() <= class {
            self.classes.resize_with(class + 1, VecDeque::new);
        }
        self.clock += 1;
        self.classes[class].push_back((self.clock, block));
        self.spare += rounded;
        // Twice, as sizes that take turns each leave a set of blocks behind.
        self.trim(self.most_in_use.saturating_mul(2).max(LEAST_SPARE).min(self.limit))
    }

    /// Returns all that is spare.
    #[must_use]
    pub fn drain(&mut self) -> Vec<T> {
        self.most_in_use = self.in_use;
        self.trim(0)
    }

    fn trim(&mut self, allowed: usize) -> Vec<T> {
        let mut surplus = Vec::new();
        while self.spare > allowed {
            let firsts = self.classes.iter().enumerate().filter_map(|(class, blocks)| Some((blocks.front()?.0, class)));
            let Some((_, class)) = firsts.min() else { break };
            surplus.extend(self.classes[class].pop_front().map(|(_, block)| block));
            self.spare -= size_of_class(class);
        }
        surplus
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_holds_its_bytes_and_wastes_a_quarter_at_most() {
        for bytes in (0..5000).chain((13..60).flat_map(|power| [(1 << power) - 1, 1 << power, (1 << power) + 1])) {
            let (class, rounded) = class_of(bytes);
            assert_eq!(size_of_class(class), rounded);
            assert!((bytes..=LEAST_BLOCK.max(bytes + bytes / 4)).contains(&rounded), "{rounded} for {bytes}");
        }
    }

    #[test]
    fn growing_sizes_reuse_blocks_and_leave_few_behind() {
        let (mut spares, mut held, mut made) = (Spares::new(usize::MAX), 0, 0);
        for bytes in (1..=1000).map(|step| step << 16) {
            let block = spares.take(bytes).unwrap_or_else(|| {
                spares.note_in_use(bytes);
                (held, made) = (held + spares.block_bytes(bytes), made + 1);
                spares.block_bytes(bytes)
            });
            assert!(block >= bytes);
            held -= spares.give_back(bytes, block).iter().sum::<usize>();
            assert!(held <= LEAST_SPARE.max(2 * block), "{held} bytes kept after {bytes}");
        }
        assert!(made < 50, "{made} blocks");
        assert_eq!(spares.drain().iter().sum::<usize>(), held);
    }

    #[test]
    fn the_limit_holds() {
        let mut spares = Spares::new(1024);
        [512, 512, 512, 5000].into_iter().for_each(|bytes| spares.note_in_use(bytes));
        let surplus =
            [(512, 'a'), (512, 'b'), (512, 'c'), (5000, 'd')].map(|(bytes, name)| spares.give_back(bytes, name));
        assert_eq!(surplus.concat(), ['a', 'd']);
    }
}
