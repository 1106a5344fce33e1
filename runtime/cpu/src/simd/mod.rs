//! One vector type per instruction set, so that each kernel is written once.
//!
//! A vector can only be made by an `unsafe` call that promises its instruction set. Holding one is therefore proof
//! of support, and arithmetic on it is safe.

use std::ops::{Add, Div, Mul, Sub};

use megenginelite_graph::{Result, error};

/// Implements `+ - * /` for a vector that wraps one register.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! arithmetic {
    ($vector:ident: $($operator:ident $method:ident $intrinsic:ident),*) => {$(
        impl std::ops::$operator for $vector {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                // SAFETY: `self` proves the instruction set.
                Self(unsafe { $intrinsic(self.0, other.0) })
            }
        }
    )*};
}

/// Defines methods whose bodies are intrinsics.
macro_rules! intrinsics {
    ($($($keyword:ident)+ ($($parameters:tt)*) $(-> $result:ty)? $body:block)*) => {$(
        #[inline(always)]
        $($keyword)+ ($($parameters)*) $(-> $result)? {
            // SAFETY: a vector argument proves the instruction set, or the caller promises it; the caller also
            // answers for any pointer.
            unsafe { $body }
        }
    )*};
}

#[cfg(target_arch = "x86_64")]
pub mod avx2;
#[cfg(target_arch = "x86_64")]
pub mod avx512;
pub mod math;
#[cfg(target_arch = "aarch64")]
pub mod neon;
pub mod pair;
pub mod scalar;

/// The lanes of the widest vector.
pub const MAX_LANES: usize = 16;

/// A register of 32-bit lanes: `f32`, or `i32` for the methods that say so.
///
/// The `unsafe` methods need the instruction set, and memory that is valid for the lanes that they touch.
pub trait Vector: Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self> {
    const LANES: usize;
    /// The vectors in a row of packed `f32` weights: as many as leave registers for six rows of sums.
    const PANEL_VECTORS: usize;
    /// Whether [`Self::mul_add`] rounds only once.
    const FUSES: bool = true;

    unsafe fn splat(value: f32) -> Self;
    unsafe fn load(from: *const f32) -> Self;
    unsafe fn store(self, to: *mut f32);
    /// Widens `LANES` bytes to `i32` lanes.
    unsafe fn load_bytes(from: *const u8, signed: bool) -> Self;
    /// Widens `2 * LANES` bytes to `i16`, two in each lane.
    unsafe fn load_widened(from: *const i8) -> Self;
    /// Widens `LANES` values of `f16`.
    unsafe fn load_f16(from: *const u16) -> Self;
    unsafe fn load_bf16(from: *const u16) -> Self;
    /// Stores the low byte of each `i32` lane.
    unsafe fn store_bytes(self, to: *mut u8);

    /// `self * factor + addend`, rounded once where the hardware can.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// The larger of the two. A NaN in `self` stays; one in `floor` may or may not.
    fn at_least(self, floor: Self) -> Self;
    /// The smaller of the two. A NaN in `self` stays; one in `ceiling` may or may not.
    fn at_most(self, ceiling: Self) -> Self;
    fn sqrt(self) -> Self;
    /// To the nearest whole number, ties to even.
    fn round(self) -> Self;
    fn floor(self) -> Self;
    /// `then` where `self < other`, and `otherwise` elsewhere.
    fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self;
    /// `then` where `self == other`, and `otherwise` elsewhere.
    fn if_equal(self, other: Self, then: Self, otherwise: Self) -> Self;
    fn and(self, other: Self) -> Self;
    fn xor(self, other: Self) -> Self;
    /// Wrapping addition of `i32` lanes.
    fn add_ints(self, other: Self) -> Self;
    fn subtract_ints(self, other: Self) -> Self;
    /// Multiplies the two `i16` of each lane with those of `other`, and adds the products as an `i32`.
    fn dot_pairs(self, other: Self) -> Self;
    /// Moves the low nine bits of each lane to the sign and exponent.
    fn shift_to_exponent(self) -> Self;
    /// Of `u32` lanes. The count should be a constant.
    fn shift_right(self, count: u32) -> Self;
    /// The entry that the low four bits of each lane name.
    fn look_up(self, table: &[f32; 16]) -> Self;
    fn ints_to_floats(self) -> Self;
    /// Truncates lanes that are within the range of `i32`.
    fn floats_to_ints(self) -> Self;
    /// Interleaves the lanes of the two: the first halves, then the second halves.
    fn zip(self, other: Self) -> (Self, Self);
    fn sum(self) -> f32;
    /// A NaN may or may not be ignored.
    fn greatest(self) -> f32;

    /// Bit `i` is set where lane `i` has a bit other than its sign: it is a float, or two widened bytes, other than 0.
    #[inline(always)]
    fn nonzero_bits(self) -> u32 {
        (0..Self::LANES).map(|lane| u32::from(self.lanes()[lane].to_bits() << 1 != 0) << lane).sum()
    }

    /// Rounds four vectors, adds `zero` and stores them one after another as `u8`, which saturate. NaN gives 0.
    #[inline(always)]
    unsafe fn store_quantized(vectors: [Self; 4], zero: u8, to: *mut u8) {
        for (index, vector) in vectors.into_iter().enumerate() {
            let steps =
                (vector.round() + vector.constant(zero.into())).clamp(vector.constant(0.0), vector.constant(255.0));
            // SAFETY: the caller's promise.
            unsafe { steps.floats_to_ints().store_bytes(to.add(index * Self::LANES)) };
        }
    }

    /// Loads `count` lanes, fewer than `LANES`; the rest are zero.
    #[inline(always)]
    unsafe fn load_part(from: *const f32, count: usize) -> Self {
        let mut lanes = [0.0; MAX_LANES];
        // SAFETY: the caller's promise, and `lanes` holds a whole vector.
        unsafe {
            from.copy_to_nonoverlapping(lanes.as_mut_ptr(), count);
            Self::load(lanes.as_ptr())
        }
    }

    /// Stores `count` lanes, fewer than `LANES`.
    #[inline(always)]
    unsafe fn store_part(self, to: *mut f32, count: usize) {
        // SAFETY: the caller's promise.
        unsafe { to.copy_from_nonoverlapping(self.lanes().as_ptr(), count) }
    }

    /// Loads `count` lanes, or all if that is fewer.
    #[inline(always)]
    unsafe fn load_up_to(from: *const f32, count: usize) -> Self {
        // SAFETY: the caller's promise.
        unsafe { if count >= Self::LANES { Self::load(from) } else { Self::load_part(from, count) } }
    }

    /// Stores `count` lanes, or all if that is fewer.
    #[inline(always)]
    unsafe fn store_up_to(self, to: *mut f32, count: usize) {
        // SAFETY: the caller's promise.
        unsafe { if count >= Self::LANES { self.store(to) } else { self.store_part(to, count) } }
    }

    /// The lanes, followed by zeros.
    #[inline(always)]
    fn lanes(self) -> [f32; MAX_LANES] {
        let mut lanes = [0.0; MAX_LANES];
        // SAFETY: `self` proves the instruction set, and `lanes` holds a whole vector.
        unsafe { self.store(lanes.as_mut_ptr()) };
        lanes
    }

    /// Another vector of this type, with `value` in each lane.
    #[inline(always)]
    fn constant(self, value: f32) -> Self {
        // SAFETY: `self` proves the instruction set.
        unsafe { Self::splat(value) }
    }

    #[inline(always)]
    fn clamp(self, low: Self, high: Self) -> Self {
        self.at_least(low).at_most(high)
    }

    /// The smaller of the two, or NaN if either is.
    #[inline(always)]
    fn min(self, other: Self) -> Self {
        other.if_equal(other, self.at_most(other), other)
    }

    /// The larger of the two, or NaN if either is.
    #[inline(always)]
    fn max(self, other: Self) -> Self {
        other.if_equal(other, self.at_least(other), other)
    }

    #[inline(always)]
    fn abs(self) -> Self {
        self.and(self.constant(f32::from_bits(u32::MAX >> 1)))
    }

    #[inline(always)]
    fn negate(self) -> Self {
        self.xor(self.constant(-0.0))
    }

    /// Negates the lanes in which `other` is negative.
    #[inline(always)]
    fn times_sign_of(self, other: Self) -> Self {
        self.xor(other.and(self.constant(-0.0)))
    }
}

/// Asks for the cache line at `address`, which need not be valid, to be brought into the first-level cache.
#[inline(always)]
pub fn prefetch_near<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    prefetch(address);
}

/// Asks for the cache line at `address`, which need not be valid, to be brought into the second-level cache.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// [`prefetch`] for `count` words.
#[inline(always)]
pub fn prefetch_words(first: *const f32, count: usize) {
    for line in 0..count.div_ceil(16) {
        prefetch(first.wrapping_add(16 * line));
    }
}

/// The arguments of a loop that is compiled once for each instruction set.
pub trait Vectorized {
    /// Implementations are `#[inline(always)]` and use no closures, which would be compiled without the instruction
    /// set.
    ///
    /// # Safety
    /// `V`'s instruction set is supported, and the pointers in `self` are valid as its type documents.
    unsafe fn run<V: Vector>(&self);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Level {
    Scalar,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "aarch64")]
    Neon,
}

/// An instruction set that this processor supports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct InstructionSet(Level);

impl InstructionSet {
    /// All that this processor supports, slowest first.
    pub fn supported() -> Vec<Self> {
        let levels = [
            (Level::Scalar, true),
            #[cfg(target_arch = "x86_64")]
            (Level::Avx2, avx2::detected()),
            #[cfg(target_arch = "x86_64")]
            (Level::Avx512, avx512::detected()),
            #[cfg(target_arch = "aarch64")]
            (Level::Neon, std::arch::is_aarch64_feature_detected!("neon")),
        ];
        levels.into_iter().filter(|(_, detected)| *detected).map(|(level, _)| Self(level)).collect()
    }

    /// The one that `MEGENGINELITE_CPU` names, or else the fastest.
    pub fn detect() -> Result<Self> {
        let supported = Self::supported();
        let Some(name) = std::env::var_os("MEGENGINELITE_CPU").filter(|name| !name.is_empty()) else {
            return Ok(supported[supported.len() - 1]);
        };
        supported.iter().copied().find(|set| name.eq_ignore_ascii_case(set.name())).ok_or_else(|| {
            let names = supported.iter().map(|set| set.name()).collect::<Vec<_>>().join(", ");
            error!(InvalidArgument, "MEGENGINELITE_CPU is {name:?}, but this processor offers: {names}")
        })
    }

    /// Its name, as `MEGENGINELITE_CPU` spells it.
    pub fn name(self) -> &'static str {
        match self.0 {
            Level::Scalar => "scalar",
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => "avx2",
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => "avx512",
            #[cfg(target_arch = "aarch64")]
            Level::Neon => "neon",
        }
    }

    pub(crate) fn level(self) -> Level {
        self.0
    }

    /// With FMA and F16C. On x86, that is every set with eight lanes or more.
    pub(crate) fn has_avx2(self) -> bool {
        cfg!(target_arch = "x86_64") && self.lanes() >= 8
    }

    pub(crate) fn lanes(self) -> usize {
        match self.0 {
            Level::Scalar => scalar::Scalar::LANES,
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => avx2::Avx2::LANES,
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => avx512::Avx512::LANES,
            #[cfg(target_arch = "aarch64")]
            Level::Neon => neon::Neon::LANES,
        }
    }

    /// # Safety
    /// The pointers in `kernel` are valid as its type documents.
    #[inline]
    pub(crate) unsafe fn run(self, kernel: &impl Vectorized) {
        // SAFETY: `self` exists only for a detected instruction set; the rest is the caller's promise.
        unsafe {
            match self.0 {
                Level::Scalar => scalar::run(kernel),
                #[cfg(target_arch = "x86_64")]
                Level::Avx2 => avx2::run(kernel),
                #[cfg(target_arch = "x86_64")]
                Level::Avx512 => avx512::run(kernel),
                #[cfg(target_arch = "aarch64")]
                Level::Neon => neon::run(kernel),
            }
        }
    }
}
