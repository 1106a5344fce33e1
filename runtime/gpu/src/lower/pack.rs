//! Copies an operand into the form that products read: dense lines of whole, aligned chunks.

use megenginelite_graph::op::Window;
use megenginelite_graph::schedule::{Layout, Operand};
use megenginelite_graph::{DType, TensorType, shape};

use super::arguments::Arguments;
use super::expression::{raw, type_name};
use super::memo::Key;
use super::walk::Walk;
use super::{Call, Lowering, check_size, chunk_of};
use crate::Result;
use crate::compile::{Configuration, Family, header};
use crate::plan::{Local, Packing};

static PACK: Family = Family { name: "pack", arguments: "PackArguments", headers: &[header!("pack.h")], cost: 1 };

/// Whether the lines along the last axis are already in that form.
pub(super) fn is_packed(Operand { dtype, layout, .. }: &Operand) -> bool {
    let last = layout.shape.len() - 1;
    let starts = (0..last).filter(|&axis| layout.shape[axis] > 1).map(|axis| layout.strides[axis]);
    layout.strides[last] == 1 && starts.chain([layout.offset, layout.shape[last]]).all(|n| n % chunk_of(*dtype) == 0)
}

impl Lowering<'_> {
    /// `source` as `dtype`, with its last axis padded with zeros to whole chunks. It is copied only if it must be.
    pub(super) fn packed(&mut self, source: &Operand, dtype: DType) -> Result<Operand> {
        if source.dtype == dtype && is_packed(source) {
            return Ok(source.clone());
        }
        let positions = source.layout.shape[source.layout.shape.len() - 2];
        self.pack(source, dtype, Window::dense(1), positions)
    }

    /// The right operand of a product, transposed and [packed](Self::packed).
    pub(super) fn packed_columns(&mut self, matrix: &Operand) -> Result<Operand> {
        let (mut columns, rows) = (matrix.clone(), matrix.layout.shape.len() - 2);
        columns.layout.shape.swap(rows, rows + 1);
        columns.layout.strides.swap(rows, rows + 1);
        self.packed(&columns, matrix.dtype)
    }

    /// Turns `[.., positions, channels]` into `[.., lines, taps * channels]`, where each line is one place of `window`
    /// along the positions. Axes that broadcast still do. A constant is packed once, when it is loaded.
    pub(super) fn pack(&mut self, source: &Operand, dtype: DType, window: Window, lines: usize) -> Result<Operand> {
        let Layout { shape: sizes, strides, .. } = &source.layout;
        let outer = sizes.len() - 2;
        let (positions, channels) = (sizes[outer], sizes[outer + 1]);
        let line = (window.size * channels).next_multiple_of(chunk_of(dtype));
        let distinct = (0..outer).map(|axis| if strides[axis] == 0 { 1 } else { sizes[axis] });
        let stored = TensorType::new(dtype, distinct.chain([lines, line]).collect::<Vec<_>>())?;
        check_size(stored.count())?;
        let walk = Walk::new(vec![source], &stored.shape()[..=outer], vec![strides[..=outer].to_vec()]);

        let slot = self.add_slot(Local::Temporary { bytes: stored.bytes() });
        let [from, to] = if source.dtype == dtype { [raw(dtype); 2] } else { [source.dtype, dtype] };
        let configuration = Configuration::default()
            .alias("From", type_name(from))
            .alias("To", type_name(to))
            .number("RANK", walk.rank());
        let chunks = stored.count() / chunk_of(dtype);
        let arguments = Arguments::default()
            .view(source, &walk.strides[0])
            .slot(slot, 0)
            .divisors(&walk.rows)
            .divisors(&[line / chunk_of(dtype), lines, channels])
            .sweep(window, positions)
            .ints(&[strides[outer + 1], chunks]);
        let call = Call::flat(&PACK, to, chunks, configuration, arguments);
        if let Local::Operand { is_constant: true, .. } = self.locals[source.buffer] {
            let launch = self.prepare(call, false);
            let read = (&walk.rows, &walk.strides, positions, channels, strides[outer + 1], source.layout.offset);
            let mut form = Key::default();
            form.add(&(read, dtype, window, lines));
            let packing = Packing { form: form.digest(), bytes: stored.bytes(), source: source.buffer, launch };
            self.locals[slot] = Local::Packed(packing.into());
        } else {
            self.launch(call);
        }
        let full = [&sizes[..outer], &[lines, line]].concat();
        let mut strides = shape::broadcast_strides(stored.shape(), &shape::strides(stored.shape()), &full);
        strides[outer] = line;
        Ok(Operand { buffer: slot, dtype, layout: Layout::new(full, strides, 0) })
    }
}
