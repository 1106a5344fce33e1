//! Operators on lists, which pass their tensors on without looking into them.

use super::held::{SharedList, Variable};
use crate::{Result, bail, error, shape};

/// A position counts from the end if it is negative, and is the end if it is absent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListOp {
    /// Of a list, as an i64.
    Length,
    /// Inputs `list, position`.
    Read,
    /// Inputs `list, position`.
    Erase,
    /// Inputs `list, tensor, position`.
    Insert,
    /// Input 0 is a position. It picks an entry of each list among the others, which are equally long, and tensors
    /// pass as they are.
    ReadEach,
}

impl ListOp {
    /// The input that holds the position.
    pub(super) fn position_input(self) -> Option<usize> {
        match self {
            Self::Length => None,
            Self::ReadEach => Some(0),
            Self::Read | Self::Erase => Some(1),
            Self::Insert => Some(2),
        }
    }

    /// `number` makes the tensor for a length.
    pub(super) fn apply<T: Clone>(
        self,
        inputs: &[Variable<T>],
        position: Option<i64>,
        number: impl FnOnce(i64) -> Result<T>,
    ) -> Result<Vec<Variable<T>>> {
        let first = usize::from(self == Self::ReadEach);
        let Some(Variable::List(list)) = inputs.get(first) else { bail!(InvalidModel, "input {first} is not a list") };
        let (length, position) = (list.entries().len(), position);
        let at = || {
            let position = position.unwrap_or(-1);
            shape::wrap_index(position, length)
                .ok_or_else(|| error!(InvalidModel, "position {position} is outside the sequence"))
        };
        let read = |list: &SharedList<T>| match list.entries().len() {
            other if other == length => Ok(Variable::Tensor(list.entries()[at()?].clone())),
            other => bail!(InvalidModel, "the sequences have lengths {length} and {other}"),
        };
        Ok(vec![match self {
            Self::Length => Variable::Tensor(number(length as i64)?),
            Self::Read => read(list)?,
            Self::Erase => Variable::List(list.spliced(at()?, 1, None)),
            Self::Insert => {
                let Some(Variable::Tensor(added)) = inputs.get(1) else {
                    bail!(InvalidModel, "input 1 is not a tensor")
                };
                let at = if position.is_none_or(|at| at == length as i64) { length } else { at()? };
                Variable::List(list.spliced(at, 0, Some(added.clone())))
            }
            Self::ReadEach => {
                let entry =
                    |input: &Variable<T>| if let Variable::List(list) = input { read(list) } else { Ok(input.clone()) };
                return inputs[1..].iter().map(entry).collect();
            }
        }])
    }
}
