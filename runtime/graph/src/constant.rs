//! Values known before a run. Large ones are recipes, so that planning never touches weights.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use xxhash_rust::xxh3::Xxh3Default;

use crate::blocks::{BlockData, BlockFormat, BlockMatrix};
use crate::half_floats::Halves;
use crate::{DType, Element, Expr, Mode, Op, Result, Scalar, Tensor, TensorType, Term, ensure, reference};

/// Up to this many elements, a constant is computed at once and known by its content.
const SMALL: usize = 4096;
/// A recipe of more operators than this is computed at once, which bounds recursion and repeated work.
const LONGEST_RECIPE: usize = 48;

/// A tensor, or how to compute one. Clones are cheap. Constants with equal keys have equal contents.
#[derive(Clone)]
pub struct Constant(Arc<Inner>);

struct Inner {
    key: u128,
    ty: TensorType,
    source: Source,
    /// How many elements of stored weights it is made from.
    weights: usize,
    magnitude: OnceLock<f64>,
    is_whole: OnceLock<bool>,
    halves: OnceLock<Halves>,
}

type Fetch = dyn Fn(&TensorType) -> Result<Tensor> + Send + Sync;

enum Source {
    Data(Tensor),
    Deferred { fetch: Box<Fetch>, head: Option<Tensor>, kept: OnceLock<Tensor> },
    Blocks(BlockMatrix),
    Recipe { op: Op, inputs: Vec<Constant>, length: usize, small_result: OnceLock<Tensor> },
}

pub(crate) fn digest(value: impl Hash) -> u128 {
    let mut hasher = Xxh3Default::new();
    value.hash(&mut hasher);
    hasher.digest128()
}

fn serial() -> u128 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed).into()
}

impl Constant {
    pub fn new(tensor: Tensor) -> Self {
        if tensor.count() <= SMALL {
            return Self::generated(tensor);
        }
        Self::from_source(serial(), tensor.ty().clone(), tensor.count(), Source::Data(tensor))
    }

    /// A weight that is not held in memory. `fetch` must give the same tensor, of type `ty`, every time.
    /// `contents` are its bytes, if they are at hand now: a look at them saves fetching them to learn their kind.
    pub fn deferred(
        ty: TensorType,
        contents: Option<&[u8]>,
        fetch: impl Fn(&TensorType) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Self {
        let head = TensorType::new(ty.dtype(), [32]).ok();
        let head = head.and_then(|head| Tensor::from_bytes(head.clone(), contents?.get(..head.bytes())?).ok());
        let source = Source::Deferred { fetch: Box::new(fetch), head, kept: OnceLock::new() };
        let constant = Self::from_source(serial(), ty.clone(), ty.count(), source);
        if let Some(bytes) = contents {
            constant.0.halves.get_or_init(|| Halves::of(ty.dtype(), bytes));
        }
        constant
    }

    /// What `convert` makes of `inputs`, whenever it is needed: for rearranging weights with a direct loop. `method`
    /// must tell it from every other conversion of the same inputs to the same type.
    pub fn converted<const N: usize>(
        method: impl Hash,
        inputs: [Self; N],
        ty: TensorType,
        convert: impl Fn([&Tensor; N], &mut [u8]) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        let key = digest((method, &inputs, &ty));
        let fetch = move |ty: &TensorType| {
            let tensors = inputs.iter().map(Self::tensor).collect::<Result<Vec<_>>>()?;
            Tensor::build(ty.clone(), |bytes| convert(std::array::from_fn(|input| &tensors[input]), bytes))
        };
        let source = Source::Deferred { fetch: Box::new(fetch), head: None, kept: OnceLock::new() };
        Self::from_source(key, ty.clone(), ty.count(), source)
    }

    /// The float matrix `[outputs, depth]` that `data` stands for. The parts of `data` may have any shapes, and its
    /// floats any width.
    pub fn from_blocks(dtype: DType, shape: [usize; 2], format: BlockFormat, data: BlockData<Self>) -> Result<Self> {
        ensure!(dtype.is_float(), InvalidModel, "quantized weights stand for floats, not {dtype}");
        let (ty, blocks) = (TensorType::new(dtype, shape)?, BlockMatrix::new(shape, format, data)?);
        Ok(Self::from_source(digest((blocks.key(), format, dtype)), ty.clone(), ty.count(), Source::Blocks(blocks)))
    }

    /// A constant that the runtime makes anew for each plan, so that it is known by its content at any size.
    pub fn generated(tensor: Tensor) -> Self {
        let key = digest((tensor.ty(), tensor.bytes()));
        Self::from_source(key, tensor.ty().clone(), 0, Source::Data(tensor))
    }

    /// `op` of `inputs`, whose checked result type is `ty`.
    pub(crate) fn derive(op: Op, inputs: Vec<Self>, ty: TensorType) -> Result<Self> {
        if matches!(op, Op::Gather { .. } | Op::Slice(_)) {
            inputs[0].keep_table()?;
        }
        let at_hand = |input: &Self| matches!(input.0.source, Source::Data(_) | Source::Deferred { .. });
        let cheap = matches!(op, Op::Gather { .. } | Op::Slice(_)) || inputs.iter().all(|x| x.ty().count() <= SMALL);
        if ty.count() <= SMALL && cheap && inputs.iter().all(at_hand) {
            return Ok(Self::new(compute(&op, &inputs)?));
        }
        let key = digest((&op, &inputs));
        let weights = inputs.iter().map(|input| input.0.weights).fold(0, usize::saturating_add);
        let length = 1 + inputs.iter().map(Self::recipe_length).sum::<usize>();
        let source = if length > LONGEST_RECIPE {
            Source::Data(compute(&op, &inputs)?)
        } else {
            Source::Recipe { op, inputs, length, small_result: OnceLock::new() }
        };
        Ok(Self::from_source(key, ty, weights, source))
    }

    fn from_source(key: u128, ty: TensorType, weights: usize, source: Source) -> Self {
        let (magnitude, is_whole, halves) = Default::default();
        Self(Arc::new(Inner { key, ty, source, weights, magnitude, is_whole, halves }))
    }

    /// A table that parts are taken from, such as one of positions, is needed again for every new input shape.
    fn keep_table(&self) -> Result<()> {
        match &self.0.source {
            Source::Deferred { kept, .. } if kept.get().is_none() => self.tensor().map(|tensor| _ = kept.set(tensor)),
            Source::Recipe { op: Op::Reshape(_), inputs, .. } => inputs[0].keep_table(),
            _ => Ok(()),
        }
    }

    pub fn key(&self) -> u128 {
        self.0.key
    }

    pub fn ty(&self) -> &TensorType {
        &self.0.ty
    }

    /// Its size, if it owes that to a shape rather than to the model's weights, as a mask does; else 0.
    pub fn shape_bytes(&self) -> usize {
        /// Weights of 2 bits grow fourfold as they are unpacked, and those of a transposed convolution get zeros.
        const WEIGHTS_GROW: usize = 8;
        let is_weight = self.ty().count() <= self.0.weights.saturating_mul(WEIGHTS_GROW).max(SMALL);
        if is_weight { 0 } else { self.ty().bytes() }
    }

    /// The contents. A large recipe is computed, and a deferred weight fetched, on every call.
    pub fn tensor(&self) -> Result<Tensor> {
        match &self.0.source {
            Source::Data(tensor) => Ok(tensor.clone()),
            Source::Deferred { fetch, kept, .. } => kept.get().cloned().map_or_else(|| fetch(self.ty()), Ok),
            Source::Blocks(blocks) => blocks.dequantize(self.ty()),
            Source::Recipe { op, inputs, small_result, .. } => {
                if let Some(tensor) = small_result.get() {
                    return Ok(tensor.clone());
                }
                let tensor = compute(op, inputs)?;
                if tensor.count() <= SMALL {
                    small_result.get_or_init(|| tensor.clone());
                }
                Ok(tensor)
            }
        }
    }

    /// The last operator of the recipe and its inputs, if this is a recipe.
    pub fn recipe(&self) -> Option<(&Op, &[Self])> {
        match &self.0.source {
            Source::Data(_) | Source::Deferred { .. } | Source::Blocks(_) => None,
            Source::Recipe { op, inputs, .. } => Some((op, inputs)),
        }
    }

    /// What it is a reshape of, or else itself.
    pub fn before_reshape(&self) -> &Self {
        match self.recipe() {
            Some((Op::Reshape(_), [input])) => input.before_reshape(),
            _ => self,
        }
    }

    /// The same values as f16 or bf16, if they are f32 that was widened from that.
    pub fn before_widening(&self) -> Option<Self> {
        match self.recipe()? {
            (Op::Map(expr), [input]) if input.ty().dtype().is_half() => {
                (*expr == Expr::conversion(input.ty().dtype(), DType::F32)).then(|| input.clone())
            }
            (op @ (Op::Reshape(_) | Op::Transpose(_) | Op::Concat { .. }), inputs) => {
                let inputs = inputs.iter().map(Self::before_widening).collect::<Option<Vec<_>>>()?;
                let ty = op.infer(&inputs.iter().map(Self::ty).collect::<Vec<_>>()).ok()?;
                Self::derive(op.clone(), inputs, ty).ok()
            }
            _ => None,
        }
    }

    /// A 16-bit float type that holds every element exactly. Stored weights are scanned once at most, and a recipe with
    /// arithmetic is taken to need its own dtype.
    pub fn exact_half(&self) -> Option<DType> {
        self.halves().dtype()
    }

    pub(crate) fn halves(&self) -> Halves {
        let dtype = self.ty().dtype();
        *self.0.halves.get_or_init(|| match &self.0.source {
            Source::Data(tensor) => Halves::of(dtype, tensor.bytes()),
            Source::Recipe { op, inputs, .. } if op.is_view() || matches!(op, Op::Concat { .. }) => {
                inputs.iter().map(Self::halves).fold(Halves::BOTH, Halves::and)
            }
            _ => Halves::of_dtype(self.before_widening().map_or(dtype, |narrow| narrow.ty().dtype())),
        })
    }

    pub(crate) fn stored_blocks(&self) -> Option<&BlockMatrix> {
        if let Source::Blocks(blocks) = &self.0.source { Some(blocks) } else { None }
    }

    /// The value of every element, where it is cheap to see that they are all the same.
    pub fn uniform(&self) -> Option<Scalar> {
        match &self.0.source {
            Source::Data(tensor) => {
                let first = tensor.bytes().get(..tensor.dtype().size())?;
                tensor.bytes().chunks_exact(first.len()).all(|element| element == first).then(|| tensor.get(0))
            }
            Source::Recipe {
                op: Op::Broadcast(_) | Op::Reshape(_) | Op::Transpose(_) | Op::Slice(_), inputs, ..
            } => inputs[0].uniform(),
            Source::Deferred { .. } | Source::Blocks(_) | Source::Recipe { .. } => None,
        }
    }

    /// No finite element is further from 0 than this. Stored weights are scanned once, and most recipes not at all.
    pub fn magnitude(&self) -> f64 {
        let scan = |tensor: Tensor| {
            crate::with_element!(tensor.dtype(), T => {
                let sizes = bytemuck::cast_slice::<u8, T>(tensor.bytes()).iter().map(|&x| Element::to_f64(x).abs());
                sizes.fold(0.0, |most, size| if size > most && size.is_finite() { size } else { most })
            })
        };
        *self.0.magnitude.get_or_init(|| match self.recipe() {
            Some((Op::Reshape(_) | Op::Transpose(_) | Op::Slice(_) | Op::Broadcast(_) | Op::Concat { .. }, parts)) => {
                parts.iter().map(Self::magnitude).fold(0.0, f64::max)
            }
            Some((Op::Gather { .. } | Op::GatherNd, [data, ..])) => data.magnitude(),
            Some((Op::Map(expr), [a, b]))
                if Expr::of_mode(Mode::Mul, &[DType::F32; 2]).is_ok_and(|mul| mul == *expr) =>
            {
                a.magnitude() * b.magnitude()
            }
            _ => match self.stacked_blocks() {
                Some(blocks) => blocks.magnitude().unwrap_or(f64::INFINITY),
                None => self.tensor().map_or(f64::INFINITY, scan),
            },
        })
    }

    /// Whether every element is a whole number. Trained weights show at once that they are not, and a recipe with
    /// arithmetic is taken not to be.
    pub fn is_whole(&self) -> bool {
        let scan = |tensor: &Tensor| (0..tensor.count()).all(|at| tensor.get(at).to_f64().fract() == 0.0);
        *self.0.is_whole.get_or_init(|| match &self.0.source {
            Source::Data(tensor) => scan(tensor),
            Source::Blocks(_) => false,
            Source::Deferred { head, .. } => {
                head.as_ref().is_none_or(scan) && self.tensor().is_ok_and(|tensor| scan(&tensor))
            }
            Source::Recipe { op: Op::Map(expr), inputs, .. } => {
                let only_casts = expr.terms().iter().all(|(term, _)| matches!(term, Term::Input(_) | Term::Cast(_)));
                only_casts && inputs.iter().all(Self::is_whole)
            }
            Source::Recipe { op, inputs, .. } => {
                (op.is_view() || matches!(op, Op::Gather { .. } | Op::GatherNd | Op::Concat { .. }))
                    && inputs.iter().all(Self::is_whole)
            }
        })
    }

    fn recipe_length(&self) -> usize {
        match self.0.source {
            Source::Data(_) | Source::Deferred { .. } | Source::Blocks(_) => 0,
            Source::Recipe { length, .. } => length,
        }
    }
}

fn compute(op: &Op, inputs: &[Constant]) -> Result<Tensor> {
    let tensors = inputs.iter().map(Constant::tensor).collect::<Result<Vec<_>>>()?;
    reference::evaluate(op, &tensors)
}

impl PartialEq for Constant {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Constant {}

impl Hash for Constant {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

impl fmt::Debug for Constant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0.source {
            Source::Data(tensor) => tensor.fmt(f),
            Source::Deferred { .. } => write!(f, "{}", self.ty()),
            Source::Blocks(blocks) => write!(f, "{} in {} bits", self.ty(), blocks.format.bits),
            Source::Recipe { op, .. } => write!(f, "{} from {op}", self.ty()),
        }
    }
}
