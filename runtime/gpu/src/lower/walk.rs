//! Several tensors of one shape, seen as rows and columns with as few row coordinates as their strides allow.

use megenginelite_graph::schedule::Operand;
use megenginelite_graph::shape::{self, Dims};

use super::chunk_of;
use crate::Result;

/// How many elements a thread takes from the rows, of `length`, of two contiguous operands of one dtype.
pub(super) fn dense_width(length: usize, [data, output]: [&Operand; 2]) -> usize {
    let wanted = chunk_of(data.dtype);
    if [length, data.layout.offset, output.layout.offset].iter().all(|start| start % wanted == 0) { wanted } else { 1 }
}

pub(super) struct Walk<'a> {
    pub operands: Vec<&'a Operand>,
    /// The extent of each row coordinate; there is at least one.
    pub rows: Dims,
    pub columns: usize,
    /// For each operand, the strides of the row coordinates and then of the columns.
    pub strides: Vec<Dims>,
}

impl<'a> Walk<'a> {
    /// The columns are as long as they can be.
    pub fn flat(operands: Vec<&'a Operand>) -> Self {
        let strides: Vec<_> = operands.iter().map(|operand| &operand.layout.strides[..]).collect();
        let (sizes, strides) = shape::coalesce(&operands[0].layout.shape, &strides);
        Self::new(operands, &sizes, strides)
    }

    /// [`Self::flat`], for operands that broadcast together.
    pub fn broadcast(operands: &'a [Operand]) -> Result<Self> {
        let all = operands.iter().try_fold(Vec::new(), |all, operand| shape::broadcast(&all, &operand.layout.shape))?;
        let layouts: Vec<_> = operands.iter().map(|operand| operand.layout.broadcast(&all)).collect();
        let (sizes, strides) = shape::coalesce(&all, &layouts.iter().map(|it| &it.strides[..]).collect::<Vec<_>>());
        Ok(Self::new(operands.iter().collect(), &sizes, strides))
    }

    /// The columns are the last axis.
    pub fn along_last(operands: Vec<&'a Operand>) -> Self {
        let strides = operands.iter().map(|operand| &operand.layout.strides[..]).collect();
        let sizes = &operands[0].layout.shape;
        Self::new(operands, sizes, strides)
    }

    /// The columns are the last of `sizes`, which `strides` go with.
    pub fn new(operands: Vec<&'a Operand>, sizes: &[usize], strides: Vec<impl AsRef<[usize]>>) -> Self {
        let last = sizes.len() - 1;
        let (rows, mut merged) =
            shape::coalesce(&sizes[..last], &strides.iter().map(|all| &all.as_ref()[..last]).collect::<Vec<_>>());
        for (merged, all) in merged.iter_mut().zip(&strides) {
            if rows[..] == [1] {
                merged[0] = 0;
            }
            merged.push(all.as_ref()[last]);
        }
        Self { operands, rows, columns: sizes[last], strides: merged }
    }

    pub fn rank(&self) -> usize {
        self.rows.len()
    }

    pub fn row_count(&self) -> usize {
        self.rows.iter().product()
    }

    pub fn column_stride(&self, operand: usize) -> usize {
        self.strides[operand][self.rank()]
    }

    /// Whether each run of `width` columns of an operand is dense and aligned.
    pub fn is_aligned(&self, operand: usize, width: usize) -> bool {
        let Operand { dtype, layout, .. } = self.operands[operand];
        let unit = width.min(chunk_of(*dtype));
        let starts = self.strides[operand][..self.rank()].iter().chain([&layout.offset]);
        self.column_stride(operand) == 1 && starts.into_iter().all(|start| start % unit == 0)
    }

    /// The `Columns` of `addressing.h` that describes an operand.
    pub fn access(&self, operand: usize, width: usize) -> &'static str {
        match self.column_stride(operand) {
            0 => "CONSTANT",
            _ if self.is_aligned(operand, width) => "ADJACENT",
            _ => "STRIDED",
        }
    }

    /// A bit for each row coordinate that moves an operand.
    pub fn varying(&self, operand: usize) -> u32 {
        let moves = |&(_, stride): &(usize, &usize)| *stride != 0;
        self.strides[operand][..self.rank()].iter().enumerate().filter(moves).map(|(axis, _)| 1 << axis).sum()
    }

    /// `wanted` if it divides the columns and every operand is aligned to it, else 1.
    pub fn common_width(&self, wanted: usize) -> usize {
        let fits = self.columns.is_multiple_of(wanted)
            && (0..self.operands.len()).all(|operand| self.is_aligned(operand, wanted));
        if fits { wanted } else { 1 }
    }

    /// How many columns a thread should take, so that the narrowest dense operand is read 16 bytes at a time.
    /// `columns` is the length of the stretch that a run must stay within.
    pub fn best_width(&self, columns: usize, most: usize) -> usize {
        let dense = (0..self.operands.len()).filter(|&operand| self.column_stride(operand) == 1);
        let wanted = dense.map(|operand| chunk_of(self.operands[operand].dtype)).max().unwrap_or(1).min(most);
        [wanted, wanted.min(4)].into_iter().find(|&width| columns.is_multiple_of(width)).unwrap_or(1)
    }
}
