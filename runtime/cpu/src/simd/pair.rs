//! Two vectors as one. A function such as `gelu` is a long chain of operations that each wait for the last; with two
//! chains interleaved, the processor has something to do meanwhile.

use std::ops::{Add, Div, Mul, Sub};

use super::Vector;

/// Only for whole vectors: it may have more lanes than [`MAX_LANES`](super::MAX_LANES), which partial ones assume.
#[derive(Clone, Copy)]
pub struct Pair<V>(pub V, pub V);

macro_rules! on_both {
    ($($method:ident($($other:ident),*)),*) => {$(
        #[inline(always)]
        fn $method(self, $($other: Self),*) -> Self {
            Self(self.0.$method($($other.0),*), self.1.$method($($other.1),*))
        }
    )*};
}

macro_rules! operators {
    ($($operator:ident $method:ident),*) => {$(
        impl<V: Vector> $operator for Pair<V> {
            type Output = Self;
            on_both!($method(other));
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl<V: Vector> Vector for Pair<V> {
    const LANES: usize = 2 * V::LANES;
    const PANEL_VECTORS: usize = V::PANEL_VECTORS / 2;
    const FUSES: bool = V::FUSES;

    intrinsics! {
        unsafe fn splat(value: f32) -> Self { Self(V::splat(value), V::splat(value)) }
        unsafe fn load(from: *const f32) -> Self { Self(V::load(from), V::load(from.add(V::LANES))) }
        unsafe fn store(self, to: *mut f32) {
            self.0.store(to);
            self.1.store(to.add(V::LANES))
        }
        unsafe fn load_bytes(from: *const u8, signed: bool) -> Self {
            Self(V::load_bytes(from, signed), V::load_bytes(from.add(V::LANES), signed))
        }
        unsafe fn load_widened(from: *const i8) -> Self {
            Self(V::load_widened(from), V::load_widened(from.add(2 * V::LANES)))
        }
        unsafe fn load_f16(from: *const u16) -> Self { Self(V::load_f16(from), V::load_f16(from.add(V::LANES))) }
        unsafe fn load_bf16(from: *const u16) -> Self { Self(V::load_bf16(from), V::load_bf16(from.add(V::LANES))) }
        unsafe fn store_bytes(self, to: *mut u8) {
            self.0.store_bytes(to);
            self.1.store_bytes(to.add(V::LANES))
        }
    }

    on_both!(mul_add(factor, addend), at_least(floor), at_most(ceiling), sqrt(), round(), floor());
    on_both!(if_less(other, then, otherwise), if_equal(other, then, otherwise), and(other), xor(other));
    on_both!(add_ints(other), subtract_ints(other), dot_pairs(other));
    on_both!(shift_to_exponent(), ints_to_floats(), floats_to_ints());

    #[inline(always)]
    fn zip(self, other: Self) -> (Self, Self) {
        let (first, second) = (self.0.zip(other.0), self.1.zip(other.1));
        (Self(first.0, first.1), Self(second.0, second.1))
    }

    #[inline(always)]
    fn shift_right(self, count: u32) -> Self {
        Self(self.0.shift_right(count), self.1.shift_right(count))
    }

    #[inline(always)]
    fn look_up(self, table: &[f32; 16]) -> Self {
        Self(self.0.look_up(table), self.1.look_up(table))
    }

    #[inline(always)]
    fn greatest(self) -> f32 {
        self.0.at_least(self.1).greatest()
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        (self.0 + self.1).sum()
    }
}
