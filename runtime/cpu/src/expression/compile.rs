//! Turns an expression into instructions.

use megenginelite_graph::{DType, Expr, Mode, Scalar, Term};

use super::merge::merge;
use super::{Action, Argument, Home, Instruction, Program, Strides};
use crate::expression::terms::Terms;
use crate::kernels::elementwise::Function;
use crate::kernels::loops::{self, Loop};
use crate::kernels::sequence::{Binary, Operation};
use crate::kernels::typed;
use crate::simd::InstructionSet;

/// Half floats are computed, and kept between instructions, as `f32`.
fn working(dtype: DType) -> DType {
    if dtype.is_half() { DType::F32 } else { dtype }
}

struct ExpressionCompiler<'a> {
    set: InstructionSet,
    terms: Terms<'a>,
    inputs: &'a [Strides],
    /// Where each term is.
    places: Vec<Argument>,
    /// Each writes a register of its own, numbered as itself, until `allocate`.
    instructions: Vec<Instruction>,
}

impl Program {
    /// `kinds` are the kinds of strides of each input, and then of the output.
    pub(super) fn new(set: InstructionSet, expr: &Expr, kinds: &[Strides]) -> Self {
        let terms = Terms::new(expr);
        let mut compiler =
            ExpressionCompiler { set, terms, inputs: kinds, places: Vec::new(), instructions: Vec::new() };
        for position in 0..expr.terms().len() {
            let place = compiler.term(position);
            compiler.places.push(place);
        }
        compiler.finish(Argument { home: Home::Output, dtype: expr.dtype(), strides: kinds[kinds.len() - 1] });
        merge(&mut compiler.instructions);
        let registers = allocate(&mut compiler.instructions);
        Self { instructions: compiler.instructions, registers }
    }
}

impl ExpressionCompiler<'_> {
    fn term(&mut self, position: usize) -> Argument {
        let (term, dtype) = self.terms.all[position].clone();
        match term {
            Term::Input(index) => Argument { home: Home::Input(index), dtype, strides: self.inputs[index] },
            Term::Literal(value) => literal(value, working(dtype)),
            Term::Cast(argument) => self.cast(self.places[argument], dtype),
            Term::Apply(mode, arguments) => {
                let sources: Vec<_> = arguments
                    .iter()
                    .map(|&term| self.cast(self.places[term], working(self.places[term].dtype)))
                    .collect();
                match (self.terms.bound(position), mode) {
                    (Some((x, (low, high))), _) => {
                        let x = sources[usize::from(x != arguments[0])];
                        self.sequence(vec![Operation::Clamp(low, high)], &[x], DType::F32)
                    }
                    (_, Mode::Pow) if self.terms.number(arguments[1]) == Some(2.0) => {
                        self.apply(Mode::Mul, &[sources[0]; 2], dtype)
                    }
                    (_, Mode::Pow) if self.terms.number(arguments[1]) == Some(3.0) => {
                        let square = self.apply(Mode::Mul, &[sources[0]; 2], dtype);
                        self.apply(Mode::Mul, &[square, sources[0]], dtype)
                    }
                    _ => self.apply(mode, &sources, dtype),
                }
            }
        }
    }

    fn apply(&mut self, mode: Mode, sources: &[Argument], dtype: DType) -> Argument {
        let operands = sources[sources.len() - 1].dtype;
        // The operation with the first argument as the running value, and with the second.
        let [forward, backward] = match (operands, mode) {
            (DType::F32, Mode::Add) => [Some(Binary::Add); 2],
            (DType::F32, Mode::Sub) => [Some(Binary::Subtract), Some(Binary::SubtractFrom)],
            (DType::F32, Mode::Mul) => [Some(Binary::Multiply); 2],
            (DType::F32, Mode::Div) => [Some(Binary::Divide), Some(Binary::DivideInto)],
            (DType::F32, Mode::Min) => [Some(Binary::Min); 2],
            (DType::F32, Mode::Max) => [Some(Binary::Max); 2],
            (DType::I32, Mode::Add) => [Some(Binary::AddInts); 2],
            (DType::I32, Mode::Sub) => [Some(Binary::SubtractInts), None],
            (DType::F32, Mode::RoundEven) => return self.sequence(vec![Operation::RoundEven], sources, operands),
            (DType::F32, Mode::RoundAway) => return self.sequence(vec![Operation::RoundAway], sources, operands),
            (DType::F32, _) if Function::has(mode) => {
                let source = self.dense(sources[0]);
                return self.emit(Action::Function(mode), vec![source], operands);
            }
            _ => [None; 2],
        };
        let Some(forward) = forward else {
            return match loops::of_mode(self.set, mode, operands) {
                Some(each) => self.looped(each, sources, working(dtype)),
                None => self.emit(Action::General(Some(mode)), sources.to_vec(), working(dtype)),
            };
        };
        // The value that varies most, or else was just computed, is the one worth keeping in registers.
        let rank = |place: Argument| {
            (
                place.strides.map(|stride| stride != 0).iter().filter(|&&varies| varies).count(),
                matches!(place.home, Home::Register(_)),
            )
        };
        let (binary, running, other) = match backward {
            Some(backward) if rank(sources[1]) > rank(sources[0]) => (backward, sources[1], sources[0]),
            _ => (forward, sources[0], sources[1]),
        };
        match other.home {
            Home::Literal(bytes) => {
                let number = bytemuck::cast::<u64, [f32; 2]>(bytes)[0];
                self.sequence(vec![Operation::Number(binary, number)], &[running], operands)
            }
            _ => self.sequence(vec![Operation::Source(binary, 1)], &[running, other], operands),
        }
    }

    fn cast(&mut self, source: Argument, to: DType) -> Argument {
        use DType::{F32, I8, I32, U8};
        let wrap = Operation::WrapToByte { signed: to == I8 };
        let operations = match (source.dtype, to) {
            (from, _) if from == to => return source,
            (I32 | U8 | I8, F32) => vec![Operation::FromInts],
            (U8 | I8, I32) => vec![],
            (I32, U8 | I8) => vec![wrap],
            (F32, I32 | U8 | I8) if self.is_small(source) => {
                if to == I32 {
                    vec![Operation::NanToZero, Operation::ToInts]
                } else {
                    vec![Operation::ToInts, wrap]
                }
            }
            (F32, U8 | I8) => vec![Operation::LimitForByte, Operation::ToInts, wrap],
            (from, _) => return self.convert(source, from, to),
        };
        self.sequence(operations, &[source], to)
    }

    /// A cast outside the vector type.
    fn convert(&mut self, source: Argument, from: DType, to: DType) -> Argument {
        // A half float is exact as an `f32`, and so is a short integer, or any that is finite as an `f16`.
        let is_exact = from.size() <= 2 || (from.is_integer() && to == DType::F16);
        if (from.is_half() || (to.is_half() && is_exact)) && to != DType::F32 {
            let floats = self.cast(source, DType::F32);
            return self.cast(floats, to);
        }
        match loops::of_cast(self.set, from, to) {
            Some(each) => self.looped(each, &[source], to),
            None => self.emit(Action::General(None), vec![source], to),
        }
    }

    fn looped(&mut self, each: Loop, sources: &[Argument], dtype: DType) -> Argument {
        let sources = sources.iter().map(|&source| self.dense(source)).collect();
        self.emit(Action::Loop(each), sources, dtype)
    }

    /// Whether `place` was just clamped, from both sides, to well within the range of `i32`.
    fn is_small(&self, mut place: Argument) -> bool {
        let (mut above, mut below) = (false, false);
        while let Home::Register(writer) = place.home
            && let Instruction { action: Action::Sequence(operations), sources, .. } = &self.instructions[writer]
        {
            match operations[..] {
                [Operation::Clamp(low, high)] if low < 1e9 && high > -1e9 => {
                    (above, below) = (above || low > -1e9, below || high < 1e9)
                }
                [Operation::RoundEven | Operation::RoundAway] => {}
                _ => break,
            }
            place = sources[0];
        }
        above && below
    }

    /// `source` with its columns side by side, or all the same.
    fn dense(&mut self, source: Argument) -> Argument {
        if source.strides[1] > 1 { self.emit(Action::Copy, vec![source], source.dtype) } else { source }
    }

    fn sequence(&mut self, operations: Vec<Operation>, sources: &[Argument], dtype: DType) -> Argument {
        let sources = sources.iter().map(|&source| self.dense(source)).collect();
        self.emit(Action::Sequence(operations), sources, dtype)
    }

    /// What does not vary along an axis is computed once for that axis.
    fn emit(&mut self, action: Action, sources: Vec<Argument>, dtype: DType) -> Argument {
        let strides = [0, 1].map(|axis| sources.iter().any(|source| source.strides[axis] != 0).into());
        let target = Argument { home: Home::Register(self.instructions.len()), dtype, strides };
        self.instructions.push(Instruction { action, sources, target });
        target
    }

    /// Has the last instruction write the output where it can, and else copies the result there.
    fn finish(&mut self, output: Argument) {
        let result = self.cast(self.places[self.places.len() - 1], output.dtype);
        let covers = result.strides[0] >= output.strides[0].min(1) && result.strides[1] >= output.strides[1];
        match self.instructions.last_mut() {
            Some(last) if last.target.home == result.home && covers => last.target = output,
            _ => self.instructions.push(Instruction { action: Action::Copy, sources: vec![result], target: output }),
        }
    }
}

fn literal(value: Scalar, dtype: DType) -> Argument {
    let mut bytes = 0_u64;
    // SAFETY: a `u64` has the size and alignment of any element.
    unsafe { typed::write(dtype, (&raw mut bytes).cast(), value) };
    Argument { home: Home::Literal(bytes), dtype, strides: [0, 0] }
}

/// Renumbers registers so that dead ones are used again, and returns how many there are.
fn allocate(instructions: &mut [Instruction]) -> usize {
    let mut last_reader = vec![0; instructions.len()];
    for (position, instruction) in instructions.iter().enumerate() {
        for source in &instruction.sources {
            if let Home::Register(writer) = source.home {
                last_reader[writer] = position;
            }
        }
    }
    let (mut assigned, mut free, mut count) = (vec![0; instructions.len()], Vec::new(), 0);
    for (position, instruction) in instructions.iter_mut().enumerate() {
        if let Home::Register(register) = &mut instruction.target.home {
            assigned[position] = free.pop().unwrap_or(count);
            count = count.max(assigned[position] + 1);
            *register = assigned[position];
        }
        for source in &mut instruction.sources {
            if let Home::Register(register) = &mut source.home {
                let writer = std::mem::replace(register, assigned[*register]);
                if last_reader[writer] == position && !free.contains(register) {
                    free.push(*register);
                }
            }
        }
    }
    count
}
