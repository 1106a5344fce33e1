//! Plain Rust on four numbers at a time, for every other processor.

use std::ops::{Add, Div, Mul, Sub};

use super::{Vector, Vectorized};

#[derive(Clone, Copy)]
pub struct Scalar([f32; 4]);

#[inline(never)]
pub unsafe fn run(kernel: &impl Vectorized) {
    // SAFETY: the caller's promise.
    unsafe { kernel.run::<Scalar>() }
}

impl Scalar {
    #[inline(always)]
    fn each(lane: impl Fn(usize) -> f32) -> Self {
        Self([lane(0), lane(1), lane(2), lane(3)])
    }

    #[inline(always)]
    fn each_int(lane: impl Fn(usize) -> i32) -> Self {
        Self::each(|index| f32::from_bits(lane(index) as u32))
    }

    #[inline(always)]
    fn int(self, lane: usize) -> i32 {
        self.0[lane].to_bits() as i32
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident),*) => {$(
        impl $operator for Scalar {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self::each(|lane| self.0[lane].$method(other.0[lane]))
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl Vector for Scalar {
    const LANES: usize = 4;
    const PANEL_VECTORS: usize = 2;
    const FUSES: bool = false;

    #[inline(always)]
    unsafe fn splat(value: f32) -> Self {
        Self([value; 4])
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { *from.cast() })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { *to.cast() = self.0 }
    }

    #[inline(always)]
    unsafe fn load_bytes(from: *const u8, signed: bool) -> Self {
        // SAFETY: the caller's promise.
        let bytes: [u8; 4] = unsafe { *from.cast() };
        Self::each_int(|lane| if signed { (bytes[lane] as i8).into() } else { bytes[lane].into() })
    }

    #[inline(always)]
    unsafe fn load_widened(from: *const i8) -> Self {
        // SAFETY: the caller's promise.
        Self(bytemuck::cast(unsafe { *from.cast::<[i8; 8]>() }.map(i16::from)))
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const u16) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { *from.cast::<[half::f16; 4]>() }.map(f32::from))
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const u16) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { *from.cast::<[u16; 4]>() }.map(|bits| f32::from_bits(u32::from(bits) << 16)))
    }

    #[inline(always)]
    unsafe fn store_bytes(self, to: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { *to.cast() = self.0.map(|lane| lane.to_bits() as u8) }
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        self * factor + addend
    }

    #[inline(always)]
    fn at_least(self, floor: Self) -> Self {
        self.if_less(floor, floor, self)
    }

    #[inline(always)]
    fn at_most(self, ceiling: Self) -> Self {
        ceiling.if_less(self, ceiling, self)
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        Self::each(|lane| self.0[lane].sqrt())
    }

    #[inline(always)]
    fn round(self) -> Self {
        Self::each(|lane| self.0[lane].round_ties_even())
    }

    #[inline(always)]
    fn floor(self) -> Self {
        Self::each(|lane| self.0[lane].floor())
    }

    #[inline(always)]
    fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self {
        Self::each(|lane| if self.0[lane] < other.0[lane] { then.0[lane] } else { otherwise.0[lane] })
    }

    #[inline(always)]
    fn if_equal(self, other: Self, then: Self, otherwise: Self) -> Self {
        Self::each(|lane| if self.0[lane] == other.0[lane] { then.0[lane] } else { otherwise.0[lane] })
    }

    #[inline(always)]
    fn and(self, other: Self) -> Self {
        Self::each_int(|lane| self.int(lane) & other.int(lane))
    }

    #[inline(always)]
    fn xor(self, other: Self) -> Self {
        Self::each_int(|lane| self.int(lane) ^ other.int(lane))
    }

    #[inline(always)]
    fn dot_pairs(self, other: Self) -> Self {
        Self::each_int(|lane| {
            let (a, b) = (self.int(lane), other.int(lane));
            (i32::from(a as i16) * i32::from(b as i16)).wrapping_add((a >> 16) * (b >> 16))
        })
    }

    #[inline(always)]
    fn add_ints(self, other: Self) -> Self {
        Self::each_int(|lane| self.int(lane).wrapping_add(other.int(lane)))
    }

    #[inline(always)]
    fn subtract_ints(self, other: Self) -> Self {
        Self::each_int(|lane| self.int(lane).wrapping_sub(other.int(lane)))
    }

    #[inline(always)]
    fn shift_to_exponent(self) -> Self {
        Self::each_int(|lane| self.int(lane) << 23)
    }

    #[inline(always)]
    fn shift_right(self, count: u32) -> Self {
        Self::each(|lane| f32::from_bits(self.0[lane].to_bits() >> count))
    }

    #[inline(always)]
    fn look_up(self, table: &[f32; 16]) -> Self {
        Self::each(|lane| table[self.int(lane) as usize % 16])
    }

    #[inline(always)]
    fn ints_to_floats(self) -> Self {
        Self::each(|lane| self.int(lane) as f32)
    }

    #[inline(always)]
    fn floats_to_ints(self) -> Self {
        Self::each_int(|lane| self.0[lane] as i32)
    }

    #[inline(always)]
    fn zip(self, other: Self) -> (Self, Self) {
        let (a, b) = (self.0, other.0);
        (Self([a[0], b[0], a[1], b[1]]), Self([a[2], b[2], a[3], b[3]]))
    }

    #[inline(always)]
    fn greatest(self) -> f32 {
        self.0[0].max(self.0[1]).max(self.0[2].max(self.0[3]))
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        (self.0[0] + self.0[2]) + (self.0[1] + self.0[3])
    }
}
