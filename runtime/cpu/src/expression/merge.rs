//! Joins sequences of operations, so that the values between them are never stored.

use super::{Action, Home, Instruction};
use crate::expression::terms::narrowed;
use crate::kernels::sequence::{MOST_SOURCES, Operation};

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
        // Storing a byte wraps it anyway.
        if let (Action::Sequence(operations), 1) = (&mut instruction.action, instruction.target.dtype.size()) {
            operations.pop_if(|last| matches!(last, Operation::WrapToByte { .. }));
        }
        instructions.push(instruction);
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
                _ => joined.push(operation),
            }
        }
    }
    earlier.sources.extend(&later.sources[1..]);
    Instruction { target: later.target, ..earlier }
}
