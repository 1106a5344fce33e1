//! Vectorised elementwise operations on a block of rows.

use megenginelite_graph::Mode;

use crate::simd::pair::Pair;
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

/// A function of the first source, which holds `f32`. Both planes have a column stride of 1, or a single column.
pub struct Function<'a>(pub Mode, pub &'a Block);

impl Function<'_> {
    pub fn has(mode: Mode) -> bool {
        use Mode::*;
        matches!(mode, Neg | Abs | Floor | Ceil | Trunc | Sqrt | Exp | Log | Tanh | Erf)
            || matches!(mode, Sigmoid | Silu | Gelu | GeluTanh | HardSwish | Softplus)
    }
}

#[inline(always)]
fn softplus<V: Vector>(x: V) -> V {
    let (small, one) = (math::quick_exp(x.abs().negate()), x.constant(1.0));
    // `sum - 1` is what was really added to 1; the ratio makes up for the part of `small` that rounding lost.
    let sum = one + small;
    x.at_least(x.constant(0.0)) + sum.if_equal(one, small, math::log(sum) * (small / (sum - one)))
}

#[inline(always)]
fn hard_swish<V: Vector>(x: V) -> V {
    x * ((x + x.constant(3.0)) * x.constant(1.0 / 6.0)).clamp(x.constant(0.0), x.constant(1.0))
}

impl Vectorized for Function<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let Block { rows, columns, sources: [source, ..], target } = *self.1;
        macro_rules! each {
            (|$x:ident| $result:expr) => {
                for row in 0..rows {
                    let (from, to) = (source.at::<f32>(row, 0), target.at::<f32>(row, 0));
                    // SAFETY: within the planes that `Block` documents.
                    unsafe {
                        let mut column = 0;
                        while column + 2 * V::LANES <= columns {
                            let $x = Pair::<V>::load(from.add(column));
                            $result.store(to.add(column));
                            column += 2 * V::LANES;
                        }
                        while column < columns {
                            let $x = V::load_up_to(from.add(column), columns - column);
                            $result.store_up_to(to.add(column), columns - column);
                            column += V::LANES;
                        }
                    }
                }
            };
        }
        match self.0 {
            Mode::Neg => each!(|x| x.negate()),
            Mode::Abs => each!(|x| x.abs()),
            Mode::Floor => each!(|x| x.floor()),
            Mode::Ceil => each!(|x| x.negate().floor().negate()),
            Mode::Trunc => each!(|x| x.abs().floor().times_sign_of(x)),
            Mode::Sqrt => each!(|x| x.sqrt()),
            Mode::Exp => each!(|x| math::exp(x)),
            Mode::Log => each!(|x| math::log(x)),
            Mode::Tanh => each!(|x| math::tanh(x)),
            Mode::Erf => each!(|x| math::erf(x)),
            Mode::Sigmoid => each!(|x| math::sigmoid(x)),
            Mode::Silu => each!(|x| math::silu(x)),
            Mode::Gelu => each!(|x| math::gelu(x)),
            Mode::GeluTanh => each!(|x| math::gelu_tanh(x)),
            Mode::HardSwish => each!(|x| hard_swish(x)),
            Mode::Softplus => each!(|x| softplus(x)),
            mode => unreachable!("{} is not vectorised", mode.name()),
        }
    }
}
