//! What each arithmetic instruction computes in one lane, by its name in AMD's manuals.

use half::f16;

use super::float::{dot2, flushing, frexp, is_of_class, round_towards_zero, trig_preop};
use super::wave::MAX_LANES;

/// How an operand's bits are read, or a result's written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Bits16,
    Bits32,
    Bits64,
    F16,
    F32,
    F64,
    /// A lane's bit of a mask, or the scalar condition code.
    Flag,
}

pub type Lanes = [u64; MAX_LANES];
type Apply = dyn Fn(&[Lanes; 3], &mut [u64]) -> u64 + Send + Sync;

pub struct Operation {
    pub sources: Vec<Kind>,
    pub result: Option<Kind>,
    /// Whether it gives a carry, a comparison or the condition code.
    pub has_flag: bool,
    /// Fills as many lanes as the slice has, and returns their flags.
    pub apply: Box<Apply>,
}

trait Source {
    const KIND: Kind;
    fn from_lane(bits: u64) -> Self;
}

trait Outcome {
    const RESULT: Option<Kind>;
    const HAS_FLAG: bool;
    fn into_lane(self) -> (u64, bool);
}

macro_rules! numbers {
    ($($type:ty: $kind:ident as $bits:ty),*) => {$(
        impl Source for $type {
            const KIND: Kind = Kind::$kind;
            fn from_lane(bits: u64) -> Self {
                Self::from_ne_bytes((bits as $bits).to_ne_bytes())
            }
        }
        impl Outcome for $type {
            const RESULT: Option<Kind> = Some(Kind::$kind);
            const HAS_FLAG: bool = false;
            fn into_lane(self) -> (u64, bool) {
                (<$bits>::from_ne_bytes(self.to_ne_bytes()).into(), false)
            }
        }
    )*};
}
numbers!(u16: Bits16 as u16, i16: Bits16 as u16, u32: Bits32 as u32, i32: Bits32 as u32, u64: Bits64 as u64);
numbers!(i64: Bits64 as u64, f16: F16 as u16, f32: F32 as u32, f64: F64 as u64);

impl Source for bool {
    const KIND: Kind = Kind::Flag;
    fn from_lane(bits: u64) -> Self {
        bits != 0
    }
}

impl Outcome for bool {
    const RESULT: Option<Kind> = None;
    const HAS_FLAG: bool = true;
    fn into_lane(self) -> (u64, bool) {
        (0, self)
    }
}

impl<T: Outcome> Outcome for (T, bool) {
    const RESULT: Option<Kind> = T::RESULT;
    const HAS_FLAG: bool = true;
    fn into_lane(self) -> (u64, bool) {
        (self.0.into_lane().0, self.1)
    }
}

/// A function of one, two or three [`Source`]s.
trait Function<Sources> {
    fn operation(self) -> Operation;
}

macro_rules! functions {
    ($(($($source:ident $index:literal),*)),*) => {$(
        impl<F, R: Outcome, $($source: Source),*> Function<($($source,)*)> for F
        where
            F: Fn($($source),*) -> R + Send + Sync + 'static,
        {
            fn operation(self) -> Operation {
                let apply = move |sources: &[Lanes; 3], results: &mut [u64]| {
                    let mut flags = 0;
                    for (lane, result) in results.iter_mut().enumerate() {
                        let (bits, flag) = self($($source::from_lane(sources[$index][lane])),*).into_lane();
                        (*result, flags) = (bits, flags | u64::from(flag) << lane);
                    }
                    flags
                };
                let sources = vec![$($source::KIND),*];
                Operation { sources, result: R::RESULT, has_flag: R::HAS_FLAG, apply: Box::new(apply) }
            }
        }
    )*};
}
functions!((A 0), (A 0, B 1), (A 0, B 1, C 2));

/// Returns the operation of the row that matches, if one does.
macro_rules! table {
    ($name:expr; $($names:pat => $function:expr,)*) => {
        match $name {
            $($names => return Some(Function::operation($function)),)*
            _ => {}
        }
    };
}

/// A vector instruction, without `v_`. `flushes` is for gfx90a.
pub fn vector(name: &str, flushes: bool) -> Option<Operation> {
    table! { name;
        "dot2_f32_f16" | "dot2c_f32_f16" | "dot2acc_f32_f16" => move |a: u32, b: u32, sum: f32| dot2(a, b, sum, flushes),
        "dot4_i32_i8" | "dot4c_i32_i8" | "dot4_i32_i8_i8" => dot4([true, true]),
        "dot4_u32_u8" | "dot4_i32_u8_u8" => dot4([false, false]),
        "dot4_i32_u8_i8" => dot4([false, true]),
        "dot4_i32_i8_u8" => dot4([true, false]),
    }
    comparison(name)
        .or_else(|| integer(name))
        .or_else(|| bitwise(name))
        .or_else(|| float(name))
        .or_else(|| conversion(name))
}

/// An integer instruction with `clamp`.
pub fn saturating(name: &str) -> Option<Operation> {
    table! { name;
        "add_u32" => u32::saturating_add,
        "sub_u32" => u32::saturating_sub,
        "add_i32" => i32::saturating_add,
        "sub_i32" => i32::saturating_sub,
        "add_u16" => u16::saturating_add,
        "sub_u16" => u16::saturating_sub,
    }
    None
}

fn dot4(is_signed: [bool; 2]) -> impl Fn(u32, u32, i32) -> i32 {
    let widen = move |side: usize, byte: u8| if is_signed[side] { i32::from(byte as i8) } else { byte.into() };
    move |a, b, sum| {
        let pairs = a.to_le_bytes().into_iter().zip(b.to_le_bytes());
        sum.wrapping_add(pairs.map(|(a, b)| widen(0, a) * widen(1, b)).sum())
    }
}

fn comparison(name: &str) -> Option<Operation> {
    let (relation, dtype) = name.strip_prefix("cmp_")?.split_once('_')?;
    table! { (relation, dtype);
        ("class", "f16") => |x: f16, mask: u32| is_of_class(x.into(), f16::MIN_POSITIVE.into(), mask),
        ("class", "f32") => |x: f32, mask: u32| is_of_class(x.into(), f32::MIN_POSITIVE.into(), mask),
        ("class", "f64") => |x: f64, mask: u32| is_of_class(x, f64::MIN_POSITIVE, mask),
    }
    // A relation's place in this list has a bit for each of less, equal, greater and unordered.
    const RELATIONS: &str = "f lt eq le gt lg ge o u nge nlg ngt nle neq nlt t";
    let accepted = RELATIONS.split(' ').position(|known| known == if relation == "ne" { "lg" } else { relation })?;
    fn compare<T: PartialOrd>(accepted: usize) -> impl Fn(T, T) -> bool {
        move |a, b| accepted >> a.partial_cmp(&b).map_or(3, |order| order as i32 + 1) & 1 == 1
    }
    table! { dtype;
        "u16" => compare::<u16>(accepted),
        "i16" => compare::<i16>(accepted),
        "u32" => compare::<u32>(accepted),
        "i32" => compare::<i32>(accepted),
        "u64" => compare::<u64>(accepted),
        "i64" => compare::<i64>(accepted),
        "f16" => compare::<f16>(accepted),
        "f32" => compare::<f32>(accepted),
        "f64" => compare::<f64>(accepted),
    }
    None
}

fn add_with_carry(a: u32, b: u32, carry: bool) -> (u32, bool) {
    a.carrying_add(b, carry)
}

fn subtract_with_borrow(a: u32, b: u32, borrow: bool) -> (u32, bool) {
    a.borrowing_sub(b, borrow)
}

fn unsigned_24(a: u32, b: u32) -> u64 {
    u64::from(a & 0xff_ffff) * u64::from(b & 0xff_ffff)
}

fn signed_24(a: i32, b: i32) -> i64 {
    i64::from(a << 8 >> 8) * i64::from(b << 8 >> 8)
}

fn integer(name: &str) -> Option<Operation> {
    table! { name;
        "add_u32" | "add_i32" => u32::wrapping_add,
        "sub_u32" | "sub_i32" => u32::wrapping_sub,
        "add_u16" | "add_i16" => u16::wrapping_add,
        "sub_u16" | "sub_i16" => u16::wrapping_sub,
        "add_u64" => u64::wrapping_add,
        "sub_u64" => u64::wrapping_sub,
        "add_co_u32" => u32::overflowing_add,
        "sub_co_u32" => u32::overflowing_sub,
        "addc_co_u32" | "add_co_ci_u32" => add_with_carry,
        "subb_co_u32" | "sub_co_ci_u32" => subtract_with_borrow,
        "add3_u32" => |a: u32, b: u32, c: u32| a.wrapping_add(b).wrapping_add(c),
        "xad_u32" => |a: u32, b: u32, c: u32| (a ^ b).wrapping_add(c),
        "add_lshl_u32" => |a: u32, b: u32, by: u32| a.wrapping_add(b).wrapping_shl(by),
        "lshl_add_u32" => |a: u32, by: u32, c: u32| a.wrapping_shl(by).wrapping_add(c),
        "lshl_add_u64" => |a: u64, by: u32, c: u64| (a << (by % 8)).wrapping_add(c),
        "mul_lo_u16" => u16::wrapping_mul,
        "mul_lo_u32" | "mul_i32" => u32::wrapping_mul,
        "mul_u64" => u64::wrapping_mul,
        "mul_hi_u32" => |a: u32, b: u32| ((u64::from(a) * u64::from(b)) >> 32) as u32,
        "mul_hi_i32" => |a: i32, b: i32| ((i64::from(a) * i64::from(b)) >> 32) as i32,
        "mul_u32_u24" => |a: u32, b: u32| unsigned_24(a, b) as u32,
        "mul_i32_i24" => |a: i32, b: i32| signed_24(a, b) as i32,
        "mul_hi_u32_u24" => |a: u32, b: u32| (unsigned_24(a, b) >> 32) as u32,
        "mul_hi_i32_i24" => |a: i32, b: i32| (signed_24(a, b) >> 32) as i32,
        "mad_u16" | "mad_i16" | "mad_legacy_u16" => |a: u16, b: u16, c: u16| a.wrapping_mul(b).wrapping_add(c),
        "mad_u32_u16" => |a: u16, b: u16, c: u32| (u32::from(a) * u32::from(b)).wrapping_add(c),
        "mad_i32_i16" => |a: i16, b: i16, c: i32| (i32::from(a) * i32::from(b)).wrapping_add(c),
        "mad_u32_u24" => |a: u32, b: u32, c: u32| (unsigned_24(a, b) as u32).wrapping_add(c),
        "mad_i32_i24" => |a: i32, b: i32, c: i32| (signed_24(a, b) as i32).wrapping_add(c),
        "mad_u64_u32" | "mad_co_u64_u32" => |a: u32, b: u32, c: u64| (u64::from(a) * u64::from(b)).overflowing_add(c),
        "mad_i64_i32" | "mad_co_i64_i32" => |a: i32, b: i32, c: i64| (i64::from(a) * i64::from(b)).overflowing_add(c),
    }
    let (choice, dtype) = name.split_once('_')?;
    match dtype {
        "u16" => choose::<u16>(choice, Ord::min, Ord::max),
        "i16" => choose::<i16>(choice, Ord::min, Ord::max),
        "u32" => choose::<u32>(choice, Ord::min, Ord::max),
        "i32" => choose::<i32>(choice, Ord::min, Ord::max),
        "f16" => choose(choice, f16::min, f16::max),
        "f32" => choose(choice, f32::min, f32::max),
        "f64" => choose(choice, f64::min, f64::max),
        _ => None,
    }
}

fn choose<T: Source + Outcome + Copy + 'static>(
    name: &str,
    min: fn(T, T) -> T,
    max: fn(T, T) -> T,
) -> Option<Operation> {
    let chain = |first: fn(T, T) -> T, second: fn(T, T) -> T| move |a: T, b: T, c: T| second(first(a, b), c);
    table! { name;
        "min" => min,
        "max" => max,
        "min3" => chain(min, min),
        "max3" => chain(max, max),
        "minmax" => chain(min, max),
        "maxmin" => chain(max, min),
        "med3" => move |a: T, b: T, c: T| max(min(a, b), min(max(a, b), c)),
    }
    None
}

fn extract(word: u32, offset: u32, width: u32) -> u32 {
    word.wrapping_shr(offset) & !u32::MAX.unbounded_shl(width)
}

fn extract_signed(word: i32, offset: u32, width: u32) -> i32 {
    let spare = 32 - width.min(32);
    if width == 0 { 0 } else { word.wrapping_shr(offset) << spare >> spare }
}

/// Each byte of `selectors` picks a byte of `high:low`, a sign, or a constant.
fn permute(high: u32, low: u32, selectors: u32) -> u32 {
    let bytes = (u64::from(high) << 32 | u64::from(low)).to_le_bytes();
    u32::from_le_bytes(selectors.to_le_bytes().map(|selector| match usize::from(selector) {
        index @ 0..8 => bytes[index],
        index @ 8..12 => (bytes[2 * (index - 8) + 1] as i8 >> 7) as u8,
        12 => 0,
        _ => u8::MAX,
    }))
}

/// The instructions that look for a bit give -1 if there is none.
fn found(position: u32, bits: u32) -> u32 {
    if position == bits { u32::MAX } else { position }
}

fn bitwise(name: &str) -> Option<Operation> {
    let funnel = |high: u32, low: u32, by: u32| ((u64::from(high) << 32 | u64::from(low)) >> by) as u32;
    let count_below = |mask: u32, sum: u32, lane: u32| sum.wrapping_add(extract(mask, 0, lane).count_ones());
    table! { name;
        "mov_b16" => |a: u16| a,
        "mov_b32" | "accvgpr_read_b32" | "accvgpr_write_b32" | "accvgpr_mov_b32" => |a: u32| a,
        "mov_b64" => |a: u64| a,
        "cndmask_b16" => |a: f16, b: f16, second: bool| if second { b } else { a },
        "cndmask_b32" => |a: f32, b: f32, second: bool| if second { b } else { a },
        "not_b32" => |a: u32| !a,
        "and_b32" => |a: u32, b: u32| a & b,
        "or_b32" => |a: u32, b: u32| a | b,
        "xor_b32" => |a: u32, b: u32| a ^ b,
        "xnor_b32" => |a: u32, b: u32| !(a ^ b),
        "and_b16" => |a: u16, b: u16| a & b,
        "or_b16" => |a: u16, b: u16| a | b,
        "xor_b16" => |a: u16, b: u16| a ^ b,
        "or3_b32" => |a: u32, b: u32, c: u32| a | b | c,
        "xor3_b32" => |a: u32, b: u32, c: u32| a ^ b ^ c,
        "and_or_b32" => |a: u32, b: u32, c: u32| a & b | c,
        "lshl_or_b32" => |a: u32, by: u32, c: u32| a.wrapping_shl(by) | c,
        "lshlrev_b16" => |by: u16, a: u16| a.wrapping_shl(by.into()),
        "lshrrev_b16" => |by: u16, a: u16| a.wrapping_shr(by.into()),
        "ashrrev_i16" => |by: u16, a: i16| a.wrapping_shr(by.into()),
        "lshlrev_b32" => |by: u32, a: u32| a.wrapping_shl(by),
        "lshrrev_b32" => |by: u32, a: u32| a.wrapping_shr(by),
        "ashrrev_i32" => |by: u32, a: i32| a.wrapping_shr(by),
        "lshlrev_b64" => |by: u32, a: u64| a.wrapping_shl(by),
        "lshrrev_b64" => |by: u32, a: u64| a.wrapping_shr(by),
        "ashrrev_i64" => |by: u32, a: i64| a.wrapping_shr(by),
        "bfe_u32" => |a: u32, offset: u32, width: u32| extract(a, offset, width % 32),
        "bfe_i32" => |a: i32, offset: u32, width: u32| extract_signed(a, offset, width % 32),
        "bfi_b32" => |mask: u32, a: u32, b: u32| mask & a | !mask & b,
        "bfm_b32" => |width: u32, offset: u32| (!u32::MAX.wrapping_shl(width)).wrapping_shl(offset),
        "bfrev_b32" | "brev_b32" => u32::reverse_bits,
        "bcnt_u32_b32" => |a: u32, sum: u32| sum.wrapping_add(a.count_ones()),
        "alignbit_b32" => move |high: u32, low: u32, by: u32| funnel(high, low, by % 32),
        "alignbyte_b32" => move |high: u32, low: u32, by: u32| funnel(high, low, by % 4 * 8),
        "perm_b32" => permute,
        "ffbh_u32" | "clz_i32_u32" | "flbit_i32_b32" => |a: u32| found(a.leading_zeros(), 32),
        "clz_i32_u64" | "flbit_i32_b64" => |a: u64| found(a.leading_zeros(), 64),
        "ffbh_i32" | "cls_i32" | "flbit_i32" => |a: i32| found((a ^ a >> 31).leading_zeros(), 32),
        "ffbl_b32" | "ctz_i32_b32" | "ff1_i32_b32" => |a: u32| found(a.trailing_zeros(), 32),
        "ctz_i32_b64" | "ff1_i32_b64" => |a: u64| found(a.trailing_zeros(), 64),
        "mbcnt_lo_u32_b32" => count_below,
        "mbcnt_hi_u32_b32" => move |mask: u32, sum: u32, lane: u32| count_below(mask, sum, lane.saturating_sub(32)),
        "pack_b32_f16" => |low: f16, high: f16| u32::from(high.to_bits()) << 16 | u32::from(low.to_bits()),
    }
    None
}

fn float(name: &str) -> Option<Operation> {
    let wide = f16::to_f64;
    table! { name;
        "add_f16" => |a: f16, b: f16| a + b,
        "add_f32" => |a: f32, b: f32| a + b,
        "add_f64" => |a: f64, b: f64| a + b,
        "sub_f16" => |a: f16, b: f16| a - b,
        "sub_f32" => |a: f32, b: f32| a - b,
        "mul_f16" => |a: f16, b: f16| a * b,
        "mul_f32" => |a: f32, b: f32| a * b,
        "mul_f64" => |a: f64, b: f64| a * b,
        "fma_f16" | "fmac_f16" | "fmaak_f16" | "fmamk_f16" =>
            move |a: f16, b: f16, c: f16| f16::from_f64(wide(a) * wide(b) + wide(c)),
        "fma_f32" | "fmac_f32" | "fmaak_f32" | "fmamk_f32" | "fma_mix_f32" => f32::mul_add,
        "fma_f64" | "fmac_f64" => f64::mul_add,
        "fma_mixlo_f16" | "fma_mixhi_f16" => |a: f32, b: f32, c: f32| f16::from_f32(a.mul_add(b, c)),
        "mad_f32" | "mac_f32" | "madak_f32" | "madmk_f32" => |a: f32, b: f32, c: f32| a * b + c,
        "ldexp_f16" => move |a: f16, by: i16| f16::from_f64(libm::ldexp(wide(a), by.into())),
        "ldexp_f32" => libm::ldexpf,
        "ldexp_f64" => libm::ldexp,
        "frexp_mant_f32" => |a: f32| frexp(a.into()).0 as f32,
        "frexp_mant_f64" => |a: f64| frexp(a).0,
        "frexp_exp_i32_f32" => |a: f32| frexp(a.into()).1,
        "frexp_exp_i32_f64" => |a: f64| frexp(a).1,
        "fract_f32" => |a: f32| (a - a.floor()).clamp(0.0, 1.0_f32.next_down()),
        "fract_f64" => |a: f64| (a - a.floor()).clamp(0.0, 1.0_f64.next_down()),
        "trig_preop_f64" => trig_preop,
        // A division's steps together round correctly. Here the last does it all, so the first need not scale.
        "div_scale_f32" => |a: f32, _: f32, _: f32| (a, false),
        "div_scale_f64" => |a: f64, _: f64, _: f64| (a, false),
        "div_fmas_f32" => f32::mul_add,
        "div_fmas_f64" => f64::mul_add,
        "div_fixup_f16" => |_: f16, divisor: f16, dividend: f16| dividend / divisor,
        "div_fixup_f32" => |_: f32, divisor: f32, dividend: f32| dividend / divisor,
        "div_fixup_f64" => |_: f64, divisor: f64, dividend: f64| dividend / divisor,
    }
    let (function, dtype) = name.rsplit_once('_')?;
    let (function, is_transcendental): (fn(f64) -> f64, _) = match function {
        "floor" => (f64::floor, false),
        "ceil" => (f64::ceil, false),
        "trunc" => (f64::trunc, false),
        "rndne" => (f64::round_ties_even, false),
        "rcp" | "rcp_iflag" => (f64::recip, true),
        "sqrt" => (f64::sqrt, true),
        "rsq" => (|a| a.sqrt().recip(), true),
        "exp" => (f64::exp2, true),
        "log" => (f64::log2, true),
        _ => return None,
    };
    table! { (dtype, is_transcendental);
        ("f16", _) => move |a: f16| f16::from_f64(function(wide(a))),
        ("f32", true) => flushing(function),
        ("f32", false) => move |a: f32| function(a.into()) as f32,
        ("f64", _) => function,
    }
    None
}

/// Like Rust's, these saturate, and take NaN to 0.
fn conversion(name: &str) -> Option<Operation> {
    let byte = |index: usize| move |a: u32| f32::from(a.to_le_bytes()[index]);
    table! { name.strip_prefix("cvt_")?;
        "f16_f32" => f16::from_f32,
        "f16_i16" => |a: i16| f16::from_f32(a.into()),
        "f16_u16" => |a: u16| f16::from_f32(a.into()),
        "i16_f16" => |a: f16| a.to_f32() as i16,
        "u16_f16" => |a: f16| a.to_f32() as u16,
        "f32_f16" => f16::to_f32,
        "hi_f32_f16" => |a: u32| f16::from_bits((a >> 16) as u16).to_f32(),
        "f32_f64" => |a: f64| a as f32,
        "f32_i32" => |a: i32| a as f32,
        "f32_u32" => |a: u32| a as f32,
        "f32_ubyte0" => byte(0),
        "f32_ubyte1" => byte(1),
        "f32_ubyte2" => byte(2),
        "f32_ubyte3" => byte(3),
        "f64_f32" => |a: f32| f64::from(a),
        "f64_i32" => |a: i32| f64::from(a),
        "f64_u32" => |a: u32| f64::from(a),
        "i32_f32" => |a: f32| a as i32,
        "u32_f32" => |a: f32| a as u32,
        "i32_f64" => |a: f64| a as i32,
        "u32_f64" => |a: f64| a as u32,
        "pkrtz_f16_f32" | "pk_rtz_f16_f32" => |low: f32, high: f32| round_towards_zero(high) << 16 | round_towards_zero(low),
    }
    None
}

/// A scalar instruction, without `s_`. Those that leave the condition code alone are as the vector ones.
pub fn scalar(name: &str) -> Option<Operation> {
    fn tested<T: Default + PartialEq>(result: T) -> (T, bool) {
        let is_set = result != T::default();
        (result, is_set)
    }
    fn picking<T: PartialOrd>(is_first: fn(&T, &T) -> bool) -> impl Fn(T, T) -> (T, bool) {
        move |a, b| if is_first(&a, &b) { (a, true) } else { (b, false) }
    }
    table! { name;
        "add_u32" | "add_co_u32" => u32::overflowing_add,
        "sub_u32" | "sub_co_u32" => u32::overflowing_sub,
        "add_i32" | "add_co_i32" => i32::overflowing_add,
        "sub_i32" | "sub_co_i32" => i32::overflowing_sub,
        "addc_u32" => add_with_carry,
        "subb_u32" => subtract_with_borrow,
        "min_i32" => picking(i32::lt),
        "min_u32" => picking(u32::lt),
        "max_i32" => picking(i32::ge),
        "max_u32" => picking(u32::ge),
        "abs_i32" => |a: i32| tested(a.wrapping_abs()),
        "cselect_b32" => |a: u32, b: u32, first: bool| if first { a } else { b },
        "cselect_b64" => |a: u64, b: u64, first: bool| if first { a } else { b },
        "not_b32" => |a: u32| tested(!a),
        "not_b64" => |a: u64| tested(!a),
        "lshl_b32" => |a: u32, by: u32| tested(a.wrapping_shl(by)),
        "lshl_b64" => |a: u64, by: u32| tested(a.wrapping_shl(by)),
        "lshr_b32" => |a: u32, by: u32| tested(a.wrapping_shr(by)),
        "lshr_b64" => |a: u64, by: u32| tested(a.wrapping_shr(by)),
        "ashr_i32" => |a: i32, by: u32| tested(a.wrapping_shr(by)),
        "ashr_i64" => |a: i64, by: u32| tested(a.wrapping_shr(by)),
        "bfe_u32" => |a: u32, field: u32| tested(extract(a, field, field >> 16 & 127)),
        "bfe_i32" => |a: i32, field: u32| tested(extract_signed(a, field, field >> 16 & 127)),
        "bfe_i64" => |a: i64, field: u32| {
            let spare = 64 - (field >> 16 & 127).clamp(1, 64);
            tested(a.wrapping_shr(field) << spare >> spare)
        },
        "bcnt1_i32_b32" => |a: u32| tested(a.count_ones()),
        "bcnt1_i32_b64" => |a: u64| tested(a.count_ones()),
        "bitcmp0_b32" => |a: u32, bit: u32| a.wrapping_shr(bit) & 1 == 0,
        "bitcmp1_b32" => |a: u32, bit: u32| a.wrapping_shr(bit) & 1 == 1,
        "bitset0_b32" => |bit: u32, a: u32| a & !1_u32.wrapping_shl(bit),
        "bitset1_b32" => |bit: u32, a: u32| a | 1_u32.wrapping_shl(bit),
        "sext_i32_i8" => |a: u32| i32::from(a as i8),
        "sext_i32_i16" => |a: u32| i32::from(a as i16),
        "pack_ll_b32_b16" => |low: u32, high: u32| high << 16 | low & 0xffff,
        "pack_lh_b32_b16" => |low: u32, high: u32| high & 0xffff_0000 | low & 0xffff,
        "pack_hh_b32_b16" => |low: u32, high: u32| high & 0xffff_0000 | low >> 16,
    }
    let (function, dtype) = name.rsplit_once('_')?;
    let function: fn(u64, u64) -> u64 = match function {
        "and" => |a, b| a & b,
        "or" => |a, b| a | b,
        "xor" => |a, b| a ^ b,
        "andn2" | "and_not1" => |a, b| a & !b,
        "orn2" | "or_not1" => |a, b| a | !b,
        "nand" => |a, b| !(a & b),
        "nor" => |a, b| !(a | b),
        "xnor" => |a, b| !(a ^ b),
        _ => return vector(name, false),
    };
    table! { dtype;
        "b32" => move |a: u32, b: u32| tested(function(a.into(), b.into()) as u32),
        "b64" => move |a: u64, b: u64| tested(function(a, b)),
    }
    None
}
