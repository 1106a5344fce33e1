//! Vectorised elementwise operations on a block of rows.

use megenginelite_graph::Mode;

use crate::simd::{MAX_LANES, Vector, Vectorized, math};

/// Elements in memory, with strides in elements.
#[derive(Clone, Copy)]
pub struct Plane {
    pub first: *mut u8,
    pub row: usize,
    pub column: usize,
}

impl Plane {
    #[inline(always)]
    pub fn at<T>(self, row: usize, column: usize) -> *mut T {
        self.first.cast::<T>().wrapping_add(row * self.row + column * self.column)
    }

    /// Loads 32-bit lanes from a plane whose column stride is 0 or 1.
    #[inline(always)]
    pub unsafe fn load<V: Vector>(self, row: usize, column: usize, count: usize) -> V {
        let from = self.at::<f32>(row, 0);
        // SAFETY: the caller's promise.
        unsafe { if self.column == 0 { V::splat(*from) } else { V::load_up_to(from.add(column), count) } }
    }

    /// Loads bytes as `i32` lanes from a plane whose column stride is 1.
    #[inline(always)]
    pub unsafe fn load_bytes<V: Vector>(self, row: usize, column: usize, count: usize, signed: bool) -> V {
        let from = self.at::<u8>(row, 0).wrapping_add(column);
        // SAFETY: the caller's promise; a partial vector goes through `lanes`.
        unsafe {
            if count >= V::LANES {
                return V::load_bytes(from, signed);
            }
            let mut lanes = [0; MAX_LANES];
            from.copy_to_nonoverlapping(lanes.as_mut_ptr(), count);
            V::load_bytes(lanes.as_ptr(), signed)
        }
    }

    /// Stores the low bytes of `i32` lanes in a plane whose column stride is 1.
    #[inline(always)]
    pub unsafe fn store_bytes<V: Vector>(self, row: usize, column: usize, count: usize, value: V) {
        let to = self.at::<u8>(row, 0).wrapping_add(column);
        // SAFETY: the caller's promise; a partial vector goes through `lanes`.
        unsafe {
            if count >= V::LANES {
                return value.store_bytes(to);
            }
            let mut lanes = [0; MAX_LANES];
            value.store_bytes(lanes.as_mut_ptr());
            to.copy_from_nonoverlapping(lanes.as_ptr(), count);
        }
    }
}

/// The operands of one operation. Each plane that it uses has `rows` by `columns` elements of the right type.
#[derive(Clone, Copy)]
pub struct Block {
    pub rows: usize,
    pub columns: usize,
    pub sources: [Plane; 3],
    pub target: Plane,
}

/// An operation on `f32`, unless it says otherwise. Sources have a column stride of 0 or 1; the target, and sources
/// of bytes, have 1 or a single column.
#[derive(Clone, Copy, Debug)]
pub enum Lanewise {
    Apply(Mode),
    MulAdd,
    Clamp(f32, f32),
    AddInts,
    FromInts,
    FromBytes { signed: bool },
    ToBytes,
}

impl Lanewise {
    pub fn has(mode: Mode) -> bool {
        use Mode::*;
        matches!(mode, Neg | Abs | Floor | Ceil | Trunc | RoundEven | RoundAway | Sqrt | Exp | Log | Tanh | Erf)
            || matches!(
                mode,
                Sigmoid | Silu | Gelu | GeluTanh | HardSwish | Softplus | Add | Sub | Mul | Div | Min | Max
            )
    }
}

/// Rounds halves away from zero.
#[inline(always)]
pub fn round_away<V: Vector>(x: V) -> V {
    // Just under a half, or the largest number below a half would be carried up to 1.
    (x.abs() + x.constant(0.499_999_97)).floor().times_sign_of(x)
}

#[inline(always)]
fn softplus<V: Vector>(x: V) -> V {
    let (small, one) = (math::quick_exp(x.abs().negate()), x.constant(1.0));
    // `sum - 1` is what was really added to 1; the ratio makes up for the part of `small` that rounding lost.
    let sum = one + small;
    x.at_least(x.constant(0.0)) + sum.if_equal(one, small, math::log(sum) * (small / (sum - one)))
}

/// An `i32` with the same low byte as `x` truncated to `i64`.
#[inline(always)]
fn low_byte<V: Vector>(x: V) -> V {
    // Larger floats are multiples of 256, until they saturate at `i64::MAX`.
    let huge = x.constant((i64::MAX as f32).next_down()).if_less(x, x.constant(-1.0), x.constant(0.0));
    x.abs().if_less(x.constant(i32::MAX as f32), x, huge).floats_to_ints()
}

impl Vectorized for (Lanewise, &Block) {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let Block { rows, columns, sources, target } = *self.1;
        macro_rules! each {
            (|$row:ident, $column:ident, $count:ident| $body:expr) => {
                for $row in 0..rows {
                    // SAFETY: within the planes that `Block` documents.
                    unsafe { for_each_vector!(V, columns, |$column, $count| $body) }
                }
            };
            ($($name:ident $source:literal),* => $result:expr) => {
                each!(|row, column, count| {
                    $(let $name: V = sources[$source].load(row, column, count);)*
                    $result.store_up_to(target.at::<f32>(row, 0).add(column), count)
                })
            };
        }
        match self.0 {
            Lanewise::Apply(Mode::Neg) => each!(x 0 => x.negate()),
            Lanewise::Apply(Mode::Abs) => each!(x 0 => x.abs()),
            Lanewise::Apply(Mode::Floor) => each!(x 0 => x.floor()),
            Lanewise::Apply(Mode::Ceil) => each!(x 0 => x.negate().floor().negate()),
            Lanewise::Apply(Mode::Trunc) => each!(x 0 => x.abs().floor().times_sign_of(x)),
            Lanewise::Apply(Mode::RoundEven) => each!(x 0 => x.round()),
            Lanewise::Apply(Mode::RoundAway) => each!(x 0 => round_away(x)),
            Lanewise::Apply(Mode::Sqrt) => each!(x 0 => x.sqrt()),
            Lanewise::Apply(Mode::Exp) => each!(x 0 => math::exp(x)),
            Lanewise::Apply(Mode::Log) => each!(x 0 => math::log(x)),
            Lanewise::Apply(Mode::Tanh) => each!(x 0 => math::tanh(x)),
            Lanewise::Apply(Mode::Erf) => each!(x 0 => math::erf(x)),
            Lanewise::Apply(Mode::Sigmoid) => each!(x 0 => math::sigmoid(x)),
            Lanewise::Apply(Mode::Silu) => each!(x 0 => math::silu(x)),
            Lanewise::Apply(Mode::Gelu) => each!(x 0 => math::gelu(x)),
            Lanewise::Apply(Mode::GeluTanh) => each!(x 0 => math::gelu_tanh(x)),
            Lanewise::Apply(Mode::HardSwish) => {
                each!(x 0 => x * ((x + x.constant(3.0)) * x.constant(1.0 / 6.0)).clamp(x.constant(0.0), x.constant(1.0)))
            }
            Lanewise::Apply(Mode::Softplus) => each!(x 0 => softplus(x)),
            Lanewise::Apply(Mode::Add) => each!(a 0, b 1 => a + b),
            Lanewise::Apply(Mode::Sub) => each!(a 0, b 1 => a - b),
            Lanewise::Apply(Mode::Mul) => each!(a 0, b 1 => a * b),
            Lanewise::Apply(Mode::Div) => each!(a 0, b 1 => a / b),
            Lanewise::Apply(Mode::Min) => each!(a 0, b 1 => b.if_equal(b, a.at_most(b), b)),
            Lanewise::Apply(Mode::Max) => each!(a 0, b 1 => a.max(b)),
            Lanewise::Apply(mode) => unreachable!("{} is not vectorised", mode.name()),
            Lanewise::MulAdd => each!(a 0, b 1, c 2 => a.mul_add(b, c)),
            Lanewise::Clamp(low, high) => each!(x 0 => x.clamp(x.constant(low), x.constant(high))),
            Lanewise::AddInts => each!(a 0, b 1 => a.add_ints(b)),
            Lanewise::FromInts => each!(x 0 => x.ints_to_floats()),
            Lanewise::FromBytes { signed } => each!(|row, column, count| {
                let value = sources[0].load_bytes::<V>(row, column, count, signed).ints_to_floats();
                value.store_up_to(target.at::<f32>(row, 0).add(column), count)
            }),
            Lanewise::ToBytes => each!(|row, column, count| {
                target.store_bytes(row, column, count, low_byte::<V>(sources[0].load(row, column, count)))
            }),
        }
    }
}
