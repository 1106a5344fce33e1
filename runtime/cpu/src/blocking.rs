//! How a matrix product is cut into tasks.

use crate::tasks::part;

/// The part of a second-level cache that one operand may count on.
pub const CACHE_BYTES: usize = 384 << 10;

/// A product of `rows` by `depth` with `depth` by `columns`, repeated for independent `matrices`.
#[derive(PartialEq)]
pub struct Problem {
    pub matrices: usize,
    pub rows: usize,
    /// In words.
    pub depth: usize,
    /// The words of input that a row does not share with its neighbours.
    pub row_words: usize,
    pub columns: usize,
    /// The columns of a packed panel.
    pub width: usize,
    /// The most that a task may have.
    pub most_rows: usize,
    pub most_panels: usize,
    /// The cycles that a task spends on each vector of its rows before it can multiply.
    pub row_cost: f64,
}

/// A grid of tasks over one matrix.
#[derive(Clone, Copy)]
pub struct Blocking {
    rows: usize,
    columns: usize,
    width: usize,
    row_blocks: usize,
    column_blocks: usize,
}

/// The grids chosen during one compilation, since layers repeat and a choice for many threads takes a while.
#[derive(Default)]
pub struct Blockings(Vec<(Problem, Blocking)>);

impl Blockings {
    /// `threads` is the same in every call.
    pub fn choose(&mut self, problem: Problem, threads: usize) -> Blocking {
        const RECENT: usize = 16;
        if let Some((_, blocking)) = self.0.iter().rev().take(RECENT).find(|(known, _)| *known == problem) {
            return *blocking;
        }
        let blocking = problem.block(threads);
        self.0.push((problem, blocking));
        blocking
    }
}

impl Problem {
    /// The grid with the least estimated time, in cycles of a core that does 16 multiply-adds in each.
    fn block(&self, threads: usize) -> Blocking {
        const TASK: f64 = 300.0;
        const SHARING: f64 = 3000.0;
        /// For each cache line that moves between cores.
        const EXCHANGE: f64 = 20.0;
        const ROWS_THAT_HIDE_WEIGHTS: f64 = 20.0;
        let panels = self.columns.div_ceil(self.width);
        let weights_stay = self.depth * self.columns * 4 <= CACHE_BYTES;
        let cost = |&(row_blocks, column_blocks): &(usize, usize)| {
            let rows = self.rows.div_ceil(row_blocks) as f64;
            let columns = (panels.div_ceil(column_blocks) * self.width).min(self.columns.next_multiple_of(16)) as f64;
            let (vectors, tasks) = (self.depth as f64 / 16.0, self.matrices * row_blocks * column_blocks);
            // Weights are prefetched, so they cost little as long as there are enough rows to hide their latency.
            let first_block = tasks.div_ceil(threads) <= column_blocks;
            let (fewest_rows, reading) =
                if weights_stay && !first_block { (0.0, 0.5) } else { (ROWS_THAT_HIDE_WEIGHTS, 1.5) };
            let task = vectors * (columns * (rows.max(fewest_rows) + reading) + rows * self.row_cost) + TASK;
            if threads == 1 || tasks == 1 {
                return tasks as f64 * task;
            }
            // Threads keep their own rows from step to step. If they split the columns instead, they read rows that
            // another core wrote, and write rows that another will read.
            let own_rows =
                (self.matrices * row_blocks).is_multiple_of(threads) || self.matrices * row_blocks > 4 * threads;
            let columns_each = columns * tasks.div_ceil(threads) as f64;
            let exchange = if own_rows { 0.0 } else { rows * (self.row_words as f64 + columns_each) / 16.0 * EXCHANGE };
            // Cores are never equally fast, and the smaller the tasks, the less the last one is waited for.
            (tasks.div_ceil(threads) as f64 + 0.04) * task + exchange + SHARING
        };
        let candidates = |least: usize, most: usize| least..=most.min(least + 4 * threads.min(64) - 1);
        let row_blocks = candidates(
            self.rows.div_ceil(self.most_rows),
            self.rows.div_ceil(6).max(self.rows.div_ceil(self.most_rows)),
        );
        // More blocks are of no use unless the widest gets narrower.
        let fewest = panels.div_ceil(self.most_panels);
        let narrows = |&blocks: &usize| blocks == fewest || panels.div_ceil(blocks) < panels.div_ceil(blocks - 1);
        let column_blocks: Vec<_> = candidates(fewest, panels).filter(narrows).collect();
        let grids = row_blocks.flat_map(|rows| column_blocks.iter().map(move |&columns| (rows, columns)));
        let (row_blocks, column_blocks) = grids.min_by_key(|grid| cost(grid) as u64).unwrap_or((self.rows, panels));
        Blocking { rows: self.rows, columns: self.columns, width: self.width, row_blocks, column_blocks }
    }
}

impl Blocking {
    pub fn tasks(&self) -> usize {
        self.row_blocks * self.column_blocks
    }

    pub fn most_rows(&self) -> usize {
        self.rows.div_ceil(self.row_blocks)
    }

    /// In whole panels.
    pub fn most_columns(&self) -> usize {
        self.columns.div_ceil(self.width).div_ceil(self.column_blocks) * self.width
    }

    /// The rows and columns of a task.
    pub fn task(&self, task: usize) -> [std::ops::Range<usize>; 2] {
        let panels = part(self.columns.div_ceil(self.width), self.column_blocks, task % self.column_blocks);
        let rows = part(self.rows, self.row_blocks, task / self.column_blocks);
        [rows, panels.start * self.width..self.columns.min(panels.end * self.width)]
    }
}
