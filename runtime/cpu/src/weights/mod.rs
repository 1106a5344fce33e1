//! Constants in the form that kernels read, made once for all of a model's plans.

mod compact;
mod folding;
mod outliers;
mod recipe;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use megenginelite_graph::schedule::Layout;
use megenginelite_graph::{AlignedBytes, Constant, DType, Limits, Op, Result, Tensor, TensorType, WeightCache, shape};

pub use self::compact::Compact;
use self::outliers::Outlier;
pub use self::recipe::are_transposes;
use self::recipe::{Scaled, View};
use crate::frame::Address;
use crate::kernels::dots::Words;
use crate::kernels::gemm::Rows;
use crate::kernels::winograd;
use crate::memory::{ALIGNMENT, Aligned, Pointer};
use crate::packing::{Packing, Unpacked};
use crate::simd::InstructionSet;
use crate::strips::Strips;
use crate::threads::ThreadPool;

/// A constant in memory, as it is or packed.
pub struct Stored {
    start: Pointer,
    _owner: Box<dyn Send + Sync>,
    /// Whether it is packed floats, all of them finite.
    finite: AtomicBool,
    /// By column.
    outliers: OnceLock<Vec<Outlier>>,
}

impl Stored {
    fn new(start: *mut u8, owner: impl Send + Sync + 'static) -> Arc<Self> {
        let (finite, outliers) = Default::default();
        Arc::new(Self { start: start.into(), _owner: Box::new(owner), finite, outliers })
    }

    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.start.at(0)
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
        let finite = self.stored.as_ref().is_some_and(|stored| stored.finite.load(Ordering::Relaxed));
        self.packing.lanes >= 8
            && (self.packing.words == Words::I16 && !self.packing.narrow
                || (finite && self.packing.words == Words::F32))
    }

    /// The weights that packing took out of some columns, counted over all matrices.
    pub fn outliers(&self, columns: Range<usize>) -> &[Outlier] {
        let all = self.stored.as_ref().and_then(|stored| stored.outliers.get()).map_or(&[][..], Vec::as_slice);
        let position = |column| all.partition_point(|outlier| outlier.column < column);
        &all[position(columns.start)..position(columns.end)]
    }
}

/// How a constant is packed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Form {
    /// The view of it with the shape `[.., columns, filter height, filter width, depth]`.
    pub layout: Layout,
    pub packing: Packing,
    /// Whether the nine taps are transformed into `packing.taps` for Winograd's method.
    pub winograd: bool,
}

/// How a constant is held.
#[derive(Clone, PartialEq, Eq)]
enum Held {
    Plain,
    Panels(Form),
    /// With the view of it, unless it is blocks.
    Strips(Strips, Option<Layout>),
}

/// Weights that are yet to be packed.
enum Job {
    Panels(Constant, Form),
    Strips(Compact),
}

/// Holds no weights alive: they go when the last executable that reads them does.
#[derive(Default)]
pub struct Cache {
    forms: WeightCache<Held, Stored>,
    derived: HashMap<(u128, Derivation, TensorType), Constant>,
}

/// A way to make a constant of another, and its parameter.
type Derivation = (&'static str, usize);

/// The cache during one compilation.
pub struct Store<'a> {
    limits: Limits,
    cache: &'a mut Cache,
    added: Added,
    /// Weights are laid end to end in the order of their use: a block, its size, and how much of it is taken.
    block: Option<(Arc<Aligned>, usize, usize)>,
}

/// What a compilation adds to the cache, which it enters only once it is written.
pub struct Added {
    set: InstructionSet,
    /// By the constant's key.
    forms: HashMap<u128, Vec<(Held, Arc<Stored>)>>,
    jobs: Vec<(Job, Arc<Stored>)>,
    packed_bytes: usize,
    plain_bytes: usize,
}

impl<'a> Store<'a> {
    pub fn new(set: InstructionSet, cache: &'a mut Cache, limits: Limits) -> Self {
        let added = Added { set, forms: HashMap::new(), jobs: Vec::new(), packed_bytes: 0, plain_bytes: 0 };
        Self { limits, cache, added, block: None }
    }

    fn held(&self, key: u128) -> impl Iterator<Item = (&Held, Arc<Stored>)> {
        let added = self.added.forms.get(&key).into_iter().flatten();
        self.cache.forms.get(key).chain(added.map(|(form, stored)| (form, stored.clone())))
    }

    fn find(&self, key: u128, form: &Held) -> Option<Arc<Stored>> {
        self.held(key).find(|(held, _)| *held == form).map(|(_, stored)| stored)
    }

    /// The ways in which `constant`, or another view of the same data, is packed already.
    pub fn packings(&self, constant: &Constant) -> impl Iterator<Item = Packing> {
        self.held(recipe::root(constant).key()).filter_map(|(held, _)| match held {
            Held::Panels(form) => Some(form.packing),
            Held::Plain | Held::Strips(..) => None,
        })
    }

    /// Whether `constant` is worth packing as [`Words::SmallBytes`].
    pub fn has_few_outliers(&self, constant: &Constant) -> Result<bool> {
        match self.packings(constant).next() {
            Some(packing) => Ok(packing.words == Words::SmallBytes),
            None => outliers::are_rare(self.added.set, constant),
        }
    }

    pub fn plain(&mut self, constant: &Constant) -> Result<Arc<Stored>> {
        let constant = constant.before_reshape();
        if let Some(stored) = self.find(constant.key(), &Held::Plain) {
            return Ok(stored);
        }
        let tensor = folding::tensor(self.added.set, constant)?;
        self.added.plain_bytes += tensor.bytes().len();
        let stored = Stored::new(tensor.bytes().as_ptr().cast_mut(), tensor);
        self.added.forms.entry(constant.key()).or_default().push((Held::Plain, stored.clone()));
        Ok(stored)
    }

    /// Memory that [`Added::pack`] will fill with `constant` after `arrangement`, layout operators that give it the
    /// shape of a [`Form`]. Weights are known by their data, however a model reshapes or transposes them.
    pub fn packed(
        &mut self,
        constant: &Constant,
        arrangement: &[Op],
        packing: Packing,
        winograd: bool,
    ) -> Result<Arc<Stored>> {
        let (root, layout) = recipe::arranged(constant, arrangement)?;
        let form = Form { layout, packing, winograd };
        let bytes = packing.matrix_words().saturating_mul(4 * form.matrices());
        self.reserve(root.key(), Held::Panels(form.clone()), bytes, || Job::Panels(root.clone(), form))
    }

    /// As [`Self::packed`], for strips.
    pub fn compact(&mut self, weights: &Compact) -> Result<Arc<Stored>> {
        let (key, view) = weights.identity();
        self.reserve(key, Held::Strips(weights.strips, view.cloned()), weights.bytes(), || Job::Strips(weights.clone()))
    }

    fn reserve(&mut self, key: u128, held: Held, bytes: usize, job: impl FnOnce() -> Job) -> Result<Arc<Stored>> {
        if let Some(stored) = self.find(key, &held) {
            return Ok(stored);
        }
        self.limits.check_memory(bytes)?;
        let (memory, offset) = self.allocate(bytes.next_multiple_of(ALIGNMENT))?;
        let stored = Stored::new(memory.start().wrapping_add(offset), memory);
        self.added.forms.entry(key).or_default().push((held, stored.clone()));
        self.added.jobs.push((job(), stored.clone()));
        Ok(stored)
    }

    /// The constant that `fill` writes, into zeros, from the bytes of `source`. It is the same one for every plan.
    pub fn derived(
        &mut self,
        source: &Constant,
        derivation: Derivation,
        ty: TensorType,
        fill: impl Fn(&[u8], &mut [u8]) + Send + Sync + 'static,
    ) -> Constant {
        let (key, source) = ((source.key(), derivation, ty.clone()), source.clone());
        let fetch = move |ty: &TensorType| {
            Tensor::build(ty.clone(), |bytes| source.tensor().map(|from| fill(from.bytes(), bytes)))
        };
        self.cache.derived.entry(key).or_insert_with(|| Constant::deferred(ty, None, fetch)).clone()
    }

    fn allocate(&mut self, bytes: usize) -> Result<(Arc<Aligned>, usize)> {
        const LARGEST_SPARE: usize = 256 << 20;
        self.added.packed_bytes = self.added.packed_bytes.saturating_add(bytes);
        let (memory, size, taken) = match self.block.take() {
            Some(block @ (_, size, taken)) if size - taken >= bytes => block,
            // Pages that are never touched cost nothing, so blocks can grow quickly.
            _ => {
                let size = self.added.packed_bytes.saturating_mul(4).min(LARGEST_SPARE).max(bytes);
                (Arc::new(Aligned::zeroed(size)?), size, 0)
            }
        };
        self.block = Some((memory.clone(), size, taken + bytes));
        Ok((memory, taken))
    }

    pub fn finish(self) -> Added {
        self.added
    }
}

impl Form {
    fn matrices(&self) -> usize {
        self.layout.shape[..self.layout.shape.len() - 4].iter().product()
    }
}

impl Added {
    /// Returns the bytes that it adds to `cache`.
    pub fn pack(self, cache: &mut Cache, pool: &ThreadPool) -> Result<usize> {
        const WORTH_SHARING: usize = 1 << 20;
        if self.forms.is_empty() {
            return Ok(0);
        }
        let (set, jobs, failure) = (self.set, &self.jobs, OnceLock::new());
        let job = |index: usize, _| {
            let packed = match &jobs[index] {
                (Job::Panels(constant, form), stored) => fill(set, constant, form, stored),
                (Job::Strips(weights), stored) => {
                    // SAFETY: the memory was reserved with this size, and nothing else uses it until it is in the cache.
                    weights.pack(set, unsafe { std::slice::from_raw_parts_mut(stored.start(), weights.bytes()) })
                }
            };
            if let Err(error) = packed {
                failure.get_or_init(|| error);
            }
        };
        if self.packed_bytes < WORTH_SHARING {
            (0..jobs.len()).for_each(|index| job(index, 0))
        } else {
            pool.run(jobs.len(), &job)
        }
        failure.into_inner().map_or(Ok(()), Err)?;
        let entries = |(key, forms): (_, Vec<_>)| forms.into_iter().map(move |(form, stored)| (key, form, stored));
        cache.forms.add(self.forms.into_iter().flat_map(entries));
        Ok(self.packed_bytes + self.plain_bytes)
    }
}

fn fill(set: InstructionSet, constant: &Constant, form: &Form, stored: &Stored) -> Result<()> {
    let packing = form.packing;
    let Scaled { data, scale } = Scaled::new(set, constant, &form.layout, packing.words == Words::F32)?;
    let (View { tensor, layout }, dtype) = (&data, data.tensor.dtype());
    let source = Unpacked { first: tensor.bytes()[layout.offset * dtype.size()..].as_ptr(), dtype, layout };
    let plain = Packing { taps: layout.shape.iter().rev().skip(1).take(2).product(), ..packing };
    let mut spare = AlignedBytes::zeroed(if form.winograd { plain.taps * plain.depth * plain.width * 4 } else { 0 })?;
    let (mut all_finite, mut outliers) = (dtype == DType::F32, Vec::new());
    for (matrix, column) in
        (0..form.matrices()).flat_map(|matrix| (0..packing.panels()).map(move |panel| (matrix, panel * packing.width)))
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
            if packing.words == Words::SmallBytes {
                let bytes = std::slice::from_raw_parts_mut(panel.cast(), 4 * plain.taps * plain.depth_words() * stride);
                outliers::extract(&packing, bytes, matrix * packing.columns + column, stride, &mut outliers);
            }
            if form.winograd {
                let count = plain.depth * stride;
                let (input, output) = (Rows::new(panel, count), start.add(offset));
                match packing.taps {
                    16 => set.run(&winograd::WeightTransform::<4> { input, count, output, stride: count }),
                    _ => set.run(&winograd::WeightTransform::<6> { input, count, output, stride: count }),
                }
            }
        }
    }
    stored.finite.store(all_finite, Ordering::Relaxed);
    stored.outliers.get_or_init(|| outliers);
    Ok(())
}

fn apply_scale(
    View { tensor, layout }: &View,
    matrix: usize,
    column: usize,
    panel: &mut [f32],
    stride: usize,
) -> Result<()> {
    let (values, axes) = (&tensor.as_slice::<f32>()?[layout.offset..], layout.shape.len() - 3);
    let columns = layout.shape[axes - 1];
    let factor =
        |column| values[shape::offset_of(matrix * columns + column, &layout.shape[..axes], &layout.strides[..axes])];
    let factors: Vec<_> = (column..columns.min(column + stride)).map(factor).collect();
    for row in panel.chunks_exact_mut(stride) {
        row.iter_mut().zip(&factors).for_each(|(value, factor)| *value *= factor);
    }
    Ok(())
}
