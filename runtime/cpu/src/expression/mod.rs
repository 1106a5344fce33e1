//! An interpreter for elementwise expressions. Each instruction sweeps a tile that fits the first-level cache, so
//! dispatch costs next to nothing and memory is crossed once.

mod compile;
mod merge;
pub mod terms;

use std::collections::HashMap;
use std::sync::Arc;

use megenginelite_graph::{DType, Expr, Mode};

use crate::kernels::elementwise::{Block, Function, Plane};
use crate::kernels::loops::Loop;
use crate::kernels::sequence::{MOST_SOURCES, Operation, Sequence};
use crate::kernels::{copy, typed};
use crate::memory::ALIGNMENT;
use crate::simd::{InstructionSet, MAX_LANES};

/// The elements of a tile.
const TILE: usize = 1024;
const REGISTER_BYTES: usize = TILE * 8;

/// The strides of an operand's rows and columns, in elements.
pub type Strides = [usize; 2];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Home {
    Input(usize),
    /// The bytes of the value.
    Literal(u64),
    /// Its strides say only whether it varies along each axis.
    Register(usize),
    Output,
}

#[derive(Clone, Copy, Debug)]
struct Argument {
    home: Home,
    dtype: DType,
    /// Of an input or the output, only their [`kind`].
    strides: Strides,
}

#[derive(Debug)]
enum Action {
    Copy,
    Sequence(Vec<Operation>),
    Function(Mode),
    Loop(Loop),
    General(Option<Mode>),
}

#[derive(Debug)]
struct Instruction {
    action: Action,
    sources: Vec<Argument>,
    target: Argument,
}

/// All that compiling depends on: whether rows differ, and whether columns are all the same, adjacent or apart.
fn kind([row, column]: Strides) -> Strides {
    [row.min(1), column.min(2)]
}

/// An expression, compiled for operands with some kinds of strides.
#[derive(Debug)]
struct Program {
    instructions: Vec<Instruction>,
    registers: usize,
}

/// The programs compiled so far, which serve any sizes.
#[derive(Default)]
pub struct Programs(HashMap<Expr, Vec<Variant>>);

/// The kinds of strides, and the program for them.
type Variant = (Vec<Strides>, Arc<Program>);

impl Programs {
    /// Literals may depend on sizes, so a model has no bound of its own on expressions.
    const MOST: usize = 4096;

    /// `strides` are those of each input, and then of the output, where a stride of 0 means that there is only one
    /// row, or column.
    pub fn interpreter(&mut self, set: InstructionSet, expr: &Expr, strides: Vec<Strides>) -> Interpreter {
        if self.0.len() >= Self::MOST {
            self.0.clear();
        }
        let (variants, kinds) = (self.0.entry(expr.clone()).or_default(), strides.iter().copied().map(kind));
        let known = variants.iter().position(|(known, _)| kinds.clone().eq(known.iter().copied()));
        let position = known.unwrap_or_else(|| {
            let kinds: Vec<_> = kinds.collect();
            let program = Program::new(set, expr, &kinds);
            variants.push((kinds, Arc::new(program)));
            variants.len() - 1
        });
        let transposes = strides.iter().any(|&[row, column]| row != 0 && row < column);
        Interpreter { set, program: variants[position].1.clone(), strides, transposes }
    }
}

/// A program with the strides of its operands.
#[derive(Debug)]
pub struct Interpreter {
    set: InstructionSet,
    program: Arc<Program>,
    /// Of each input, and then of the output.
    strides: Vec<Strides>,
    /// Whether some operand runs down the rows, so that tiles must be tall enough to use its whole cache lines.
    transposes: bool,
}

impl Interpreter {
    fn inputs(&self) -> usize {
        self.strides.len() - 1
    }

    pub fn scratch_bytes(&self) -> usize {
        self.program.registers * REGISTER_BYTES + (self.inputs() * size_of::<usize>()).next_multiple_of(ALIGNMENT)
    }

    /// A rough count of cycles for each vector of elements.
    pub fn cost(&self) -> usize {
        let cost = |instruction: &Instruction| match instruction.action {
            Action::General(_) => 300,
            Action::Sequence(ref operations) => 6 + operations.iter().map(Operation::steps).sum::<usize>(),
            _ => 8,
        };
        self.program.instructions.iter().map(cost).sum()
    }

    /// # Safety
    /// `inputs` yields the start of each input. These and `output` are valid for `rows` by `columns` elements with
    /// the compiled strides, and the output overlaps nothing. `scratch` is aligned and has `self.scratch_bytes()`.
    pub unsafe fn run(
        &self,
        [rows, columns]: [usize; 2],
        mut inputs: impl Iterator<Item = *const u8>,
        output: *mut u8,
        scratch: *mut u8,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(mut block) = self.plain_copy(rows, columns) {
                (block.sources[0].first, block.target.first) = (inputs.next().unwrap_or(output).cast_mut(), output);
                return copy::copy(self.set, self.program.instructions[0].target.dtype.size(), &block);
            }
            let table = scratch.add(self.program.registers * REGISTER_BYTES).cast::<*const u8>();
            inputs.take(self.inputs()).enumerate().for_each(|(index, input)| *table.add(index) = input);
            self.run_tiles(rows, columns, table, output, scratch);
        }
    }

    /// The block, but for its addresses, if all that there is to do is one copy of the first input that needs no tiles.
    #[inline]
    fn plain_copy(&self, rows: usize, columns: usize) -> Option<Block> {
        let [Instruction { action: Action::Copy, sources, .. }] = &self.program.instructions[..] else { return None };
        let plane = |[row, column]: Strides| Plane { first: std::ptr::null_mut(), row, column };
        let whole = sources[0].home == Home::Input(0) && (!self.transposes || rows * columns <= TILE || columns <= 4);
        whole.then(|| Block {
            rows,
            columns,
            sources: [plane(self.strides[0]); 3],
            target: plane(self.strides[self.inputs()]),
        })
    }

    unsafe fn run_tiles(
        &self,
        rows: usize,
        columns: usize,
        inputs: *const *const u8,
        output: *mut u8,
        scratch: *mut u8,
    ) {
        let widest = if self.transposes { TILE / rows.min(MAX_LANES).next_power_of_two() } else { TILE };
        let pitch = columns.next_multiple_of(MAX_LANES).min(widest);
        let (height, width) = match (self.program.registers, self.transposes) {
            (0, false) => (rows, columns),
            // A few distant planes are read faster in long runs than a cache line of each at a time.
            (0, true) if columns <= pitch => (rows.min(4 * TILE / pitch), pitch),
            _ => (TILE / pitch, pitch),
        };
        for row in (0..rows).step_by(height) {
            for column in (0..columns).step_by(width) {
                let plane = |place: &Argument| {
                    let within = |start: *const u8, [down, across]: Strides| {
                        (start.wrapping_add((row * down + column * across) * place.dtype.size()), [down, across])
                    };
                    let (first, [down, across]) = match &place.home {
                        // SAFETY: `run` filled the table.
                        Home::Input(index) => within(unsafe { *inputs.add(*index) }, self.strides[*index]),
                        Home::Literal(bytes) => (std::ptr::from_ref(bytes).cast(), [0, 0]),
                        Home::Register(index) => {
                            let [down, across] = place.strides;
                            (scratch.wrapping_add(index * REGISTER_BYTES).cast_const(), [down * pitch, across])
                        }
                        Home::Output => within(output, self.strides[self.inputs()]),
                    };
                    Plane { first: first.cast_mut(), row: down, column: across }
                };
                for Instruction { action, sources, target } in &self.program.instructions {
                    let mut planes = [plane(target); MOST_SOURCES];
                    planes.iter_mut().zip(sources).for_each(|(slot, source)| *slot = plane(source));
                    let rows = if target.strides[0] == 0 { 1 } else { height.min(rows - row) };
                    let columns = if target.strides[1] == 0 { 1 } else { width.min(columns - column) };
                    let second = planes[usize::from(sources.len() > 1)];
                    let block = Block { rows, columns, sources: [planes[0], second, planes[2]], target: plane(target) };
                    let (from, to) = (sources[0].dtype, target.dtype);
                    // SAFETY: the compiler gave each action the dtypes and strides that it needs.
                    unsafe {
                        match action {
                            Action::Copy => copy::copy(self.set, to.size(), &block),
                            Action::Sequence(operations) => self.set.run(&Sequence {
                                operations,
                                from_bytes: (from.size() == 1).then_some(from == DType::I8),
                                to_bytes: to.size() == 1,
                                rows,
                                columns,
                                sources: &planes,
                                target: block.target,
                            }),
                            Action::Function(mode) => self.set.run(&Function(*mode, &block)),
                            Action::Loop(each) => each.run(&block),
                            Action::General(mode) => typed::general(*mode, from, to, &block),
                        }
                    }
                }
            }
        }
    }
}
