//! An interpreter for elementwise expressions. Each instruction sweeps a tile that fits the first-level cache, so
//! dispatch costs next to nothing and memory is crossed once.

mod compile;
mod merge;
pub mod terms;

use megenginelite_graph::{DType, Mode};

use crate::kernels::elementwise::{Block, Function, Plane};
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
struct Place {
    home: Home,
    dtype: DType,
    strides: Strides,
}

#[derive(Debug)]
enum Action {
    Copy,
    Sequence(Vec<Operation>),
    Function(Mode),
    Loop(typed::Loop),
    General(Option<Mode>),
}

#[derive(Debug)]
struct Instruction {
    action: Action,
    sources: Vec<Place>,
    target: Place,
}

/// An expression, compiled for operands with known strides.
#[derive(Debug)]
pub struct Interpreter {
    set: InstructionSet,
    instructions: Vec<Instruction>,
    inputs: usize,
    registers: usize,
    /// Whether some operand runs down the rows, so that tiles must be tall enough to use its whole cache lines.
    transposes: bool,
}

impl Interpreter {
    pub fn scratch_bytes(&self) -> usize {
        self.registers * REGISTER_BYTES + (self.inputs * size_of::<usize>()).next_multiple_of(ALIGNMENT)
    }

    /// A rough count of cycles for each vector of elements.
    pub fn cost(&self) -> usize {
        let cost = |instruction: &Instruction| match instruction.action {
            Action::General(_) => 300,
            Action::Sequence(ref operations) => 6 + operations.len(),
            _ => 8,
        };
        self.instructions.iter().map(cost).sum()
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
                return copy::copy(self.set, self.instructions[0].target.dtype.size(), &block);
            }
            let table = scratch.add(self.registers * REGISTER_BYTES).cast::<*const u8>();
            inputs.take(self.inputs).enumerate().for_each(|(index, input)| *table.add(index) = input);
            self.run_tiles(rows, columns, table, output, scratch);
        }
    }

    /// The block, but for its addresses, if all that there is to do is one copy of the first input that needs no tiles.
    #[inline]
    fn plain_copy(&self, rows: usize, columns: usize) -> Option<Block> {
        let [Instruction { action: Action::Copy, sources, target }] = &self.instructions[..] else { return None };
        let plane =
            |place: &Place| Plane { first: std::ptr::null_mut(), row: place.strides[0], column: place.strides[1] };
        let whole = sources[0].home == Home::Input(0) && (!self.transposes || rows * columns <= TILE || columns <= 4);
        whole.then(|| Block { rows, columns, sources: [plane(&sources[0]); 3], target: plane(target) })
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
        let (height, width) =
            if self.registers == 0 && !self.transposes { (rows, columns) } else { (TILE / pitch, pitch) };
        for row in (0..rows).step_by(height) {
            for column in (0..columns).step_by(width) {
                let plane = |place: &Place| {
                    let [down, across] = place.strides;
                    let within =
                        |start: *const u8| start.wrapping_add((row * down + column * across) * place.dtype.size());
                    let (first, down) = match &place.home {
                        // SAFETY: `run` filled the table.
                        Home::Input(index) => (within(unsafe { *inputs.add(*index) }), down),
                        Home::Literal(bytes) => (std::ptr::from_ref(bytes).cast(), 0),
                        Home::Register(index) => {
                            (scratch.wrapping_add(index * REGISTER_BYTES).cast_const(), down * pitch)
                        }
                        Home::Output => (within(output), down),
                    };
                    Plane { first: first.cast_mut(), row: down, column: across }
                };
                for Instruction { action, sources, target } in &self.instructions {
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
                            Action::Loop(run) => run(&block),
                            Action::General(mode) => typed::general(*mode, from, to, &block),
                        }
                    }
                }
            }
        }
    }
}
