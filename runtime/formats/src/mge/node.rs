//! One operator while it is being read.

use megenginelite_graph::op::Window;
use megenginelite_graph::{Limits, Result, ensure, error};

use super::dtype::{Kind, Quantized};
use super::file::Operator;
use crate::flatbuffer::{Field, Table, Vector};

/// Parameters are read in the schema's order, each with the default that stands for an absent field.
pub(super) struct Node<'a> {
    /// Each input's dtype if it is quantized.
    pub inputs: Vec<Option<Quantized>>,
    /// The same for the outputs. A reader may change their number.
    pub outputs: Vec<Option<Quantized>>,
    /// The number of outputs, if the file says.
    pub stored_outputs: Option<usize>,
    /// For a host function to check its results against.
    pub limits: Limits,
    pub param: Table<'a>,
    next_field: usize,
    output_dtype: Option<Table<'a>>,
}

impl<'a> Node<'a> {
    pub fn new(operator: &Operator<'a>, inputs: Vec<Option<Quantized>>, outputs: usize, limits: Limits) -> Self {
        let mut outputs = vec![None; outputs];
        outputs[0] = inputs.first().copied().flatten();
        let Operator { param, output_dtype, output_count: stored_outputs, .. } = *operator;
        Self { inputs, outputs, stored_outputs, limits, param, next_field: 0, output_dtype }
    }

    /// The result's dtype, where the operator was told it rather than left to deduce it.
    pub fn output_dtype(&self) -> Result<Option<Kind>> {
        self.output_dtype.map(Kind::read).transpose()
    }

    pub fn next<T: Field<'a>>(&mut self, default: T) -> Result<T> {
        self.next_field += 1;
        Ok(self.param.get(self.next_field - 1)?.unwrap_or(default))
    }

    /// Passes over fields that change no result.
    pub fn skip(&mut self, fields: usize) {
        self.next_field += fields;
    }

    pub fn size(&mut self, default: u32) -> Result<usize> {
        Ok(self.next(default)? as usize)
    }

    pub fn sizes<const N: usize>(&mut self, default: u32) -> Result<[usize; N]> {
        let mut sizes = [0; N];
        for size in &mut sizes {
            *size = self.size(default)?;
        }
        Ok(sizes)
    }

    pub fn integer(&mut self, default: i32) -> Result<i64> {
        self.next(default).map(i64::from)
    }

    pub fn float(&mut self, default: f32) -> Result<f64> {
        self.next(default).map(f64::from)
    }

    /// An enumeration, whose members from 0 on are `choices`.
    pub fn choice<T: Copy>(&mut self, what: &str, choices: &[T], default: u32) -> Result<T> {
        let number = self.size(default)?;
        choices.get(number).copied().ok_or_else(|| error!(Unsupported, "{what} {number}"))
    }

    /// An enumeration of two members: whether it is the second.
    pub fn is_second(&mut self, what: &str) -> Result<bool> {
        self.choice(what, &[false, true], 0)
    }

    /// A list with at most an entry or two for each axis.
    pub fn list<T: Field<'a>>(&mut self) -> Result<Vec<T>> {
        let list: Vector<T> = self.next(Vector::default())?;
        ensure!(list.len() <= 32, InvalidModel, "its parameters list {} axes", list.len());
        list.iter().collect()
    }

    /// The paddings, the strides, then the dilations of `N` axes. The windows' sizes are left at 1.
    pub fn windows<const N: usize>(&mut self) -> Result<[Window; N]> {
        let (pad, stride, dilation) = (self.sizes::<N>(0)?, self.sizes::<N>(1)?, self.sizes::<N>(1)?);
        let windows = std::array::from_fn(|axis| window(1, pad[axis], stride[axis], dilation[axis]));
        windows.iter().try_for_each(Window::check)?;
        Ok(windows)
    }
}

pub(super) fn window(size: usize, pad: usize, stride: usize, dilation: usize) -> Window {
    Window { size, stride, dilation, pad_before: pad, pad_after: pad }
}
