//! Constants in the form that kernels read, made once for all of a model's plans.

mod recipe;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use megenginelite_graph::{AlignedBytes, Constant, DType, Limits, Op, Result, Tensor, shape};

use self::recipe::{Scaled, View};
use crate::frame::Address;
use crate::kernels::dots::Words;
use crate::kernels::gemm::Rows;
use crate::kernels::winograd;
use crate::memory::{ALIGNMENT, Aligned};
use crate::packing::{Packing, Unpacked};
use crate::simd::InstructionSet;
use crate::threads::ThreadPool;

pub enum Stored {
    Plain(Tensor),
    Packed { memory: Arc<Aligned>, offset: usize, finite: AtomicBool },
}

impl Stored {
    pub fn start(&self) -> *mut u8 {
        match self {
            Self::Plain(tensor) => tensor.bytes().as_ptr().cast_mut(),
            Self::Packed { memory, offset, .. } => memory.start().wrapping_add(*offset),
        }
    }
}

/// The packed right operand of a product.
#[derive(Clone)]
pub struct Weights {
    pub address: Address,
    pub packing: Packing,
    /// Absent for an operand that is packed in each run.
    pub stored: Option<Arc<Stored>>,
}

impl Weights {
    /// Whether a product with 0 is known to be 0, and the kernel that relies on it is worth using.
    pub fn may_skip_zeros(&self) -> bool {
        let finite =
            matches!(self.stored.as_deref(), Some(Stored::Packed { finite, .. }) if finite.load(Ordering::Relaxed));
        self.packing.lanes >= 8 && (self.packing.words == Words::I16 || (finite && self.packing.words == Words::F32))
    }
}

/// How a constant is packed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Form {
    /// Layout operators that give it the shape `[matrices, columns, filter height, filter width, depth]`.
    pub arrangement: Vec<Op>,
    pub matrices: usize,
    pub packing: Packing,
    /// Whether the nine taps are transformed into `packing.taps` for Winograd's method.
    pub winograd: bool,
}

type Key = (u128, Option<Form>);

/// Holds nothing alive: weights go when the last executable that reads them does.
#[derive(Default)]
pub struct Cache(HashMap<Key, Weak<Stored>>);

/// The cache during one compilation. Packed weights enter it only once they are written.
pub struct Store<'a> {
    set: InstructionSet,
    limits: Limits,
    cache: &'a mut Cache,
    pending: HashMap<Key, Arc<Stored>>,
    jobs: Vec<(Constant, Form, Arc<Stored>)>,
    /// Weights are laid end to end in the order of their use: a block, its size, and how much of it is taken.
    block: Option<(Arc<Aligned>, usize, usize)>,
    total_bytes: usize,
}

impl<'a> Store<'a> {
    pub fn new(set: InstructionSet, cache: &'a mut Cache, limits: Limits) -> Self {
        Self { set, limits, cache, pending: HashMap::new(), jobs: Vec::new(), block: None, total_bytes: 0 }
    }

    fn find(&self, key: &Key) -> Option<Arc<Stored>> {
        self.pending.get(key).cloned().or_else(|| self.cache.0.get(key)?.upgrade())
    }

    pub fn plain(&mut self, constant: &Constant) -> Result<Arc<Stored>> {
        let key = (constant.key(), None);
        let stored =
            self.find(&key).map_or_else(|| constant.tensor().map(|tensor| Arc::new(Stored::Plain(tensor))), Ok)?;
        self.pending.insert(key, stored.clone());
        Ok(stored)
    }

    /// Memory that [`Self::pack`] will fill.
    pub fn packed(&mut self, constant: &Constant, form: Form) -> Result<Arc<Stored>> {
        let key = (constant.key(), Some(form.clone()));
        if let Some(stored) = self.find(&key) {
            return Ok(stored);
        }
        let bytes = form.packing.matrix_words().saturating_mul(4 * form.matrices);
        self.limits.check_memory(bytes)?;
        let (memory, offset) = self.allocate(bytes.next_multiple_of(ALIGNMENT))?;
        let stored = Arc::new(Stored::Packed { memory, offset, finite: AtomicBool::new(false) });
        self.pending.insert(key, stored.clone());
        self.jobs.push((constant.clone(), form, stored.clone()));
        Ok(stored)
    }

    fn allocate(&mut self, bytes: usize) -> Result<(Arc<Aligned>, usize)> {
        const LARGEST_SPARE: usize = 256 << 20;
        self.total_bytes = self.total_bytes.saturating_add(bytes);
        let (memory, size, taken) = match self.block.take() {
            Some(block @ (_, size, taken)) if size - taken >= bytes => block,
            // Pages that are never touched cost nothing, so blocks can grow quickly.
            _ => {
                let size = self.total_bytes.saturating_mul(4).min(LARGEST_SPARE).max(bytes);
                (Arc::new(Aligned::zeroed(size)?), size, 0)
            }
        };
        self.block = Some((memory.clone(), size, taken + bytes));
        Ok((memory, taken))
    }

    pub fn pack(self, pool: &ThreadPool) -> Result<()> {
        const WORTH_SHARING: usize = 1 << 20;
        let (set, jobs, failure) = (self.set, &self.jobs, OnceLock::new());
        let job = |index: usize, _| {
            let (constant, form, stored) = &jobs[index];
            if let Err(error) = fill(set, constant, form, stored) {
                failure.get_or_init(|| error);
            }
        };
        if self.total_bytes < WORTH_SHARING {
            (0..jobs.len()).for_each(|index| job(index, 0))
        } else {
            pool.run(jobs.len(), &job)
        }
        failure.into_inner().map_or(Ok(()), Err)?;
        self.cache.0.retain(|_, stored| stored.strong_count() > 0);
        self.cache.0.extend(self.pending.into_iter().map(|(key, stored)| (key, Arc::downgrade(&stored))));
        Ok(())
    }
}

fn fill(set: InstructionSet, constant: &Constant, form: &Form, stored: &Stored) -> Result<()> {
    let Scaled { mut data, mut scale } = Scaled::new(constant, &form.arrangement)?;
    let packing = form.packing;
    if scale.is_some() && packing.words != Words::F32 {
        Scaled { data, scale } = Scaled::new(&Constant::new(constant.tensor()?), &form.arrangement)?;
    }
    let (View { tensor, layout }, dtype) = (&data, data.tensor.dtype());
    let source = Unpacked { first: tensor.bytes()[layout.offset * dtype.size()..].as_ptr(), dtype, layout };
    let plain = Packing { taps: layout.shape[2] * layout.shape[3], ..packing };
    let mut spare = AlignedBytes::zeroed(if form.winograd { plain.taps * plain.depth * plain.width * 4 } else { 0 })?;
    let mut all_finite = dtype == DType::F32;
    for (matrix, column) in
        (0..form.matrices).flat_map(|matrix| (0..packing.panels()).map(move |panel| (matrix, panel * packing.width)))
    {
        let start = stored.start().cast::<f32>().wrapping_add(matrix * packing.matrix_words());
        let (offset, stride) = packing.panel(column);
        let panel = if form.winograd { spare.as_mut_ptr().cast() } else { start.wrapping_add(offset) };
        // SAFETY: the arrangement gave the source this packing's shape. The stored memory has the packing's size,
        // and nothing else uses it until it is in the cache.
        unsafe {
            plain.pack(set, source, [matrix, column], panel, start.wrapping_add(packing.corrections() + column));
            if packing.words == Words::F32 {
                let values = std::slice::from_raw_parts_mut(panel, plain.taps * plain.depth * stride);
                if let Some(scale) = &scale {
                    apply_scale(scale, matrix, column, values, stride)?;
                }
                all_finite &= values.iter().fold(true, |finite, value| finite & value.is_finite());
            }
            if form.winograd {
                let count = plain.depth * stride;
                let (input, output) = (Rows::new(panel, count), start.add(offset));
                match packing.taps {
                    16 => set.run(&winograd::Weights::<4> { input, count, output, stride: count }),
                    _ => set.run(&winograd::Weights::<6> { input, count, output, stride: count }),
                }
            }
        }
    }
    if let Stored::Packed { finite, .. } = stored {
        finite.store(all_finite, Ordering::Relaxed);
    }
    Ok(())
}

fn apply_scale(
    View { tensor, layout }: &View,
    matrix: usize,
    column: usize,
    panel: &mut [f32],
    stride: usize,
) -> Result<()> {
    let (values, columns) = (&tensor.as_slice::<f32>()?[layout.offset..], layout.shape[1]);
    let factor = |column| values[shape::offset_of(matrix * columns + column, &layout.shape[..2], &layout.strides[..2])];
    let factors: Vec<_> = (column..columns.min(column + stride)).map(factor).collect();
    for row in panel.chunks_exact_mut(stride) {
        row.iter_mut().zip(&factors).for_each(|(value, factor)| *value *= factor);
    }
    Ok(())
}
