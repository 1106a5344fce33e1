//! Joins sequences of operations, so that the values between them are never stored.

use megenginelite_graph::DType;

use super::{Action, Argument, Home, Instruction};
use crate::expression::terms::narrowed;
use crate::kernels::sequence::{Binary, MOST_SOURCES, Operation};

/// Each instruction writes the register with its own number, before and after.
pub(super) fn merge(instructions: &mut Vec<Instruction>) {
    let mut readers = vec![0; instructions.len()];
    for source in instructions.iter().flat_map(|instruction| &instruction.sources) {
        if let Home::Register(writer) = source.home {
            readers[writer] += 1;
        }
    }
    // Where each instruction went; those that a later one took in are `None`.
    let mut slots: Vec<Option<Instruction>> = Vec::new();
    for mut instruction in instructions.drain(..) {
        add_bytes_in_place(&mut instruction, &mut slots, &readers);
        if let Home::Register(writer) = instruction.sources[0].home
            && readers[writer] == 1
            && let Some(earlier) = slots[writer].take_if(|earlier| can_join(earlier, &instruction))
        {
            instruction = join(earlier, instruction);
        }
        slots.push(Some(instruction));
    }
    let mut numbers = Vec::new();
    for slot in slots {
        numbers.push(instructions.len());
        let Some(mut instruction) = slot else { continue };
        for place in instruction.sources.iter_mut().chain([&mut instruction.target]) {
            if let Home::Register(writer) = &mut place.home {
                *writer = numbers[*writer];
            }
        }
        if let Action::Sequence(operations) = &mut instruction.action {
            *operations = shorten(operations, &instruction.sources, instruction.target.dtype.size() == 1);
        }
        instructions.push(instruction);
    }
}

/// Takes the short cuts of requantization.
fn shorten(operations: &[Operation], sources: &[Argument], stores_bytes: bool) -> Vec<Operation> {
    use Operation::*;
    let (mut short, mut whole) = (Vec::new(), false);
    for &operation in operations {
        match (&short[..], operation) {
            (&[.., Source(Binary::Multiply, factor)], Source(Binary::Add, addend))
                if sources[factor].strides[1] == 1 && sources[addend].strides[1] == 1 =>
            {
                short.pop();
                short.push(MulAdd(factor, addend));
            }
            // A whole number that fits a byte need not become one, if it is only to be made a float again.
            (&[.., Clamp(low, high), ToInts, WrapToByte { signed }], FromInts)
                if whole && low >= if signed { -128.0 } else { 0.0 } && high <= if signed { 127.0 } else { 255.0 } =>
            {
                short.truncate(short.len() - 2);
                short.push(NanToZero);
            }
            _ => short.push(operation),
        }
        whole = match operation {
            RoundEven | RoundAway => true,
            Number(Binary::Add, number) => whole && number.fract() == 0.0,
            Clamp(low, high) => whole && low.fract() == 0.0 && high.fract() == 0.0,
            ToInts | WrapToByte { .. } => whole,
            _ => false,
        };
    }
    short.pop_if(|last| stores_bytes && matches!(last, WrapToByte { .. }));
    bundle(&short)
}

/// Makes one operation of each usual run, since dispatching a step costs as much as computing it.
fn bundle(mut rest: &[Operation]) -> Vec<Operation> {
    use Operation::*;
    let mut bundled = Vec::new();
    while let [first, ..] = *rest {
        let dequantized = [3, 2].into_iter().find_map(|length| Some((dequantization(rest.get(..length)?)?, length)));
        let (operation, length) = match (dequantized, rest) {
            (Some(([zero, scale], length)), _) => (Dequantize { zero, scale }, length),
            (_, &[RoundEven, Number(Binary::Add, zero), Clamp(low, high), ToInts, ..]) => {
                (Quantize { zero, low, high }, 4)
            }
            (_, &[RoundEven, Clamp(low, high), ToInts, ..]) => (Quantize { zero: 0.0, low, high }, 3),
            _ => (first, 1),
        };
        bundled.push(operation);
        rest = &rest[length..];
    }
    bundled
}

/// Lets the sum of a value and of dequantized bytes, as in a residual connection, read those bytes itself.
fn add_bytes_in_place(instruction: &mut Instruction, slots: &mut [Option<Instruction>], readers: &[usize]) {
    let Instruction { action: Action::Sequence(operations), sources, .. } = instruction else { return };
    if operations[..] != [Operation::Source(Binary::Add, 1)] {
        return;
    }
    for side in [1, 0] {
        if let Home::Register(writer) = sources[side].home
            && readers[writer] == 1
            && let Some(Instruction { action: Action::Sequence(earlier), sources: bytes, .. }) = &slots[writer]
            && let (Some([zero, scale]), [bytes]) = (dequantization(earlier), &bytes[..])
            && bytes.dtype.size() == 1
            && bytes.strides[1] == 1
        {
            operations[0] = Operation::AddScaledBytes { source: 1, signed: bytes.dtype == DType::I8, zero, scale };
            *sources = vec![sources[1 - side], *bytes];
            slots[writer] = None;
            return;
        }
    }
}

/// The zero point and the scale, if that is all that `operations` apply to integers.
fn dequantization(operations: &[Operation]) -> Option<[f32; 2]> {
    use Operation::{FromInts, Number};
    match *operations {
        [FromInts, Number(Binary::Multiply, scale)] => Some([0.0, scale]),
        [FromInts, Number(Binary::Subtract, zero), Number(Binary::Multiply, scale)] => Some([zero, scale]),
        _ => None,
    }
}

fn can_join(earlier: &Instruction, later: &Instruction) -> bool {
    let both = matches!((&earlier.action, &later.action), (Action::Sequence(_), Action::Sequence(_)));
    // What varies along fewer axes is cheaper on its own. Bytes are loaded only where they vary along a row.
    let as_large = (0..2).all(|axis| earlier.target.strides[axis] >= later.target.strides[axis].min(1));
    let loadable = earlier.sources[0].dtype.size() > 1 || earlier.sources[0].strides[1] >= later.target.strides[1];
    both && as_large && loadable && earlier.sources.len() + later.sources.len() - 1 <= MOST_SOURCES
}

fn join(mut earlier: Instruction, later: Instruction) -> Instruction {
    if let (Action::Sequence(joined), Action::Sequence(operations)) = (&mut earlier.action, later.action) {
        for operation in operations {
            match (joined.last_mut(), operation) {
                (Some(Operation::Clamp(low, high)), Operation::Clamp(floor, ceiling)) => {
                    (*low, *high) = narrowed((*low, *high), (floor, ceiling));
                }
                (_, Operation::Source(binary, index)) => {
                    joined.push(Operation::Source(binary, index + earlier.sources.len() - 1))
                }
                (_, Operation::AddScaledBytes { source, signed, zero, scale }) => {
                    joined.push(Operation::AddScaledBytes {
                        source: source + earlier.sources.len() - 1,
                        signed,
                        zero,
                        scale,
                    });
                }
                _ => joined.push(operation),
            }
        }
    }
    earlier.sources.extend(&later.sources[1..]);
    Instruction { target: later.target, ..earlier }
}
