//! Turns an expression into instructions.

use megenginelite_graph::{DType, Expr, Mode, Scalar, Term};

use super::{Action, Home, Instruction, Interpreter, Place, Strides};
use crate::expression::terms::Terms;
use crate::kernels::elementwise::Lanewise;
use crate::kernels::typed;
use crate::simd::InstructionSet;

/// Half floats are computed, and kept between instructions, as `f32`.
fn working(dtype: DType) -> DType {
    if dtype.is_half() { DType::F32 } else { dtype }
}

struct Compiler<'a> {
    terms: Terms<'a>,
    inputs: &'a [Strides],
    /// Where each term is. One that is only ever read by an instruction that absorbs it is nowhere.
    places: Vec<Option<Place>>,
    /// Each writes a register of its own, numbered as itself, until `allocate`.
    instructions: Vec<Instruction>,
}

impl Interpreter {
    /// A stride of 0 in `output` means that there is only one row, or column.
    pub fn new(set: InstructionSet, expr: &Expr, inputs: &[Strides], output: Strides) -> Self {
        let terms = Terms::new(expr);
        let mut compiler = Compiler { terms, inputs, places: vec![None; expr.terms().len()], instructions: Vec::new() };
        let plans = compiler.terms.plans();
        for (position, plan) in plans.into_iter().enumerate() {
            compiler.places[position] = plan.map(|plan| compiler.term(position, plan));
        }
        compiler.finish(Place { home: Home::Output, dtype: expr.dtype(), strides: output });
        let registers = allocate(&mut compiler.instructions);
        let transposes = inputs.iter().chain([&output]).any(|&[row, column]| row != 0 && row < column);
        Self { set, instructions: compiler.instructions, inputs: inputs.len(), registers, transposes }
    }
}

impl Compiler<'_> {
    fn term(&mut self, position: usize, (fused, arguments): (Option<Lanewise>, Vec<usize>)) -> Place {
        let (term, dtype) = self.terms.all[position].clone();
        let sources: Vec<_> = arguments.iter().filter_map(|&argument| self.places[argument]).collect();
        match (fused, term) {
            (Some(operation), _) => self.lanewise(operation, &sources, working(dtype)),
            (_, Term::Input(index)) => Place { home: Home::Input(index), dtype, strides: self.inputs[index] },
            (_, Term::Literal(value)) => literal(value, working(dtype)),
            (_, Term::Cast(_)) => self.cast(sources[0], dtype),
            (_, Term::Apply(mode, _)) => {
                let sources: Vec<_> = sources.into_iter().map(|source| self.widen(source)).collect();
                let operands = sources[sources.len() - 1].dtype;
                match (operands, mode) {
                    (DType::F32, _) if Lanewise::has(mode) => self.lanewise(Lanewise::Apply(mode), &sources, operands),
                    (DType::I32, Mode::Add) => self.lanewise(Lanewise::AddInts, &sources, operands),
                    _ => {
                        let action = typed::mode_loop(mode, operands).map_or(Action::General(Some(mode)), Action::Loop);
                        self.emit(action, sources, working(dtype))
                    }
                }
            }
        }
    }

    fn widen(&mut self, source: Place) -> Place {
        self.cast(source, working(source.dtype))
    }

    fn cast(&mut self, source: Place, to: DType) -> Place {
        let operation = match (source.dtype, to) {
            (from, _) if from == to => return source,
            (DType::I32, DType::F32) => Lanewise::FromInts,
            (from @ (DType::U8 | DType::I8), DType::F32) => Lanewise::FromBytes { signed: from == DType::I8 },
            (DType::F32, DType::U8 | DType::I8) => Lanewise::ToBytes,
            (from, _) => {
                return self.emit(
                    typed::cast_loop(from, to).map_or(Action::General(None), Action::Loop),
                    vec![source],
                    to,
                );
            }
        };
        self.lanewise(operation, &[source], to)
    }

    fn lanewise(&mut self, operation: Lanewise, sources: &[Place], dtype: DType) -> Place {
        let sources = sources.iter().map(|&source| {
            let source = self.widen(source);
            if source.strides[1] > 1 { self.emit(Action::Copy, vec![source], source.dtype) } else { source }
        });
        let sources = sources.collect();
        self.emit(Action::Lanewise(operation), sources, dtype)
    }

    /// What does not vary along an axis is computed once for that axis.
    fn emit(&mut self, action: Action, sources: Vec<Place>, dtype: DType) -> Place {
        let strides = [0, 1].map(|axis| sources.iter().any(|source| source.strides[axis] != 0).into());
        let target = Place { home: Home::Register(self.instructions.len()), dtype, strides };
        self.instructions.push(Instruction { action, sources, target });
        target
    }

    /// Has the last instruction write the output where it can, and else copies the result there.
    fn finish(&mut self, output: Place) {
        let result = self.places.last().copied().flatten().expect("the result is always computed");
        let result = self.cast(result, output.dtype);
        let covers = result.strides[0] >= output.strides[0].min(1) && result.strides[1] >= output.strides[1];
        match self.instructions.last_mut() {
            Some(last) if last.target.home == result.home && covers => last.target = output,
            _ => self.instructions.push(Instruction { action: Action::Copy, sources: vec![result], target: output }),
        }
    }
}

fn literal(value: Scalar, dtype: DType) -> Place {
    let mut bytes = 0_u64;
    // SAFETY: a `u64` has the size and alignment of any element.
    unsafe { typed::write(dtype, (&raw mut bytes).cast(), value) };
    Place { home: Home::Literal(bytes), dtype, strides: [0, 0] }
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
