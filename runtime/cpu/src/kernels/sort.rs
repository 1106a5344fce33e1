//! Finds the first positions of a row in sorted order, without sorting the rest.

use half::{bf16, f16};
use megenginelite_graph::DType;

/// Elements are tested against the worst that is kept so many at a time, as most are worse still.
const CHUNK: usize = 32;
/// So few are kept in order as they come.
const FEW: usize = 16;

/// Writes the first `count` positions, from 1 to `width`, that sort `width` elements. `scratch` has room for
/// [`scratch_bytes`], and is aligned.
pub struct Row {
    pub input: *const u8,
    pub width: usize,
    pub count: usize,
    pub descending: bool,
    pub scratch: *mut u8,
    pub output: *mut i64,
}

/// # Safety
/// The pointers are valid as [`Row`] documents.
pub type Sort = unsafe fn(&Row);

fn capacity(width: usize, count: usize) -> usize {
    count.saturating_mul(3).max(4 * CHUNK).min(width)
}

pub fn scratch_bytes(width: usize, count: usize) -> usize {
    capacity(width, count).saturating_mul(size_of::<u128>())
}

/// A signed integer that sorts as an element does.
trait Key: Copy + Ord + std::ops::BitXor<Output = Self> + From<i8> {
    /// The key above a position, which breaks ties and so makes the sort stable.
    type Entry: Copy + Ord;
    fn entry(self, position: usize) -> Self::Entry;
    fn of(entry: Self::Entry) -> Self;
    fn position(entry: Self::Entry) -> i64;
}

macro_rules! key {
    ($key:ty, $entry:ty, $position:ty) => {
        impl Key for $key {
            type Entry = $entry;

            fn entry(self, position: usize) -> $entry {
                <$entry>::from(self) << <$key>::BITS | position as $entry
            }

            fn of(entry: $entry) -> Self {
                (entry >> <$key>::BITS) as Self
            }

            fn position(entry: $entry) -> i64 {
                entry as $position as i64
            }
        }
    };
}
key!(i32, i64, u32);
key!(i64, i128, u64);

/// NaN is greatest, and the two zeros are equal.
macro_rules! float_key {
    ($x:expr, $key:ty) => {{
        let bits = ($x + 0.0).to_bits() as $key;
        if $x.is_nan() { <$key>::MAX } else { bits ^ (bits >> (<$key>::BITS - 1) & <$key>::MAX) }
    }};
}

/// For rows of `width` elements of `dtype`.
pub fn of(dtype: DType, width: usize) -> Sort {
    macro_rules! by {
        (|$x:ident: $T:ty| $key:expr) => {
            // SAFETY: the promise of the function's caller.
            |row| unsafe { first_positions(row, |$x: $T| $key) }
        };
        (short |$x:ident: $T:ty| $key:expr) => {
            if u32::try_from(width).is_ok() { by!(|$x: $T| $key) } else { by!(|$x: $T| i64::from($key)) }
        };
    }
    match dtype {
        DType::F32 => by!(short |x: f32| float_key!(x, i32)),
        DType::I32 => by!(short |x: i32| x),
        DType::F64 => by!(|x: f64| float_key!(x, i64)),
        DType::F16 => by!(|x: f16| float_key!(x.to_f64(), i64)),
        DType::BF16 => by!(|x: bf16| float_key!(x.to_f64(), i64)),
        DType::Bool => by!(|x: u8| i64::from(x != 0)),
        DType::U8 => by!(|x: u8| i64::from(x)),
        DType::I8 => by!(|x: i8| i64::from(x)),
        DType::U16 => by!(|x: u16| i64::from(x)),
        DType::I16 => by!(|x: i16| i64::from(x)),
        DType::U32 => by!(|x: u32| i64::from(x)),
        DType::I64 => by!(|x: i64| x),
        DType::U64 => by!(|x: u64| x as i64 ^ i64::MIN),
    }
}

#[inline(always)]
unsafe fn first_positions<T: Copy, K: Key>(row: &Row, key: impl Fn(T) -> K) {
    let Row { width, count, .. } = *row;
    let flip = K::from(-i8::from(row.descending));
    let key = |x: T| key(x) ^ flip;
    // SAFETY: the caller's promise.
    let (values, entries, output) = unsafe {
        (
            std::slice::from_raw_parts(row.input.cast::<T>(), width),
            std::slice::from_raw_parts_mut(row.scratch.cast::<K::Entry>(), capacity(width, count)),
            std::slice::from_raw_parts_mut(row.output, count),
        )
    };
    let taken = if count <= FEW { count } else { entries.len() };
    entries[..taken].iter_mut().zip(values).enumerate().for_each(|(at, (entry, &x))| *entry = key(x).entry(at));
    select(&mut entries[..taken], count);
    let (mut kept, mut worst) = (count, K::of(entries[count - 1]));
    for (first, chunk) in (taken..).step_by(CHUNK).zip(values[taken..].chunks(CHUNK)) {
        if !chunk.iter().fold(false, |any, &x| any | (key(x) < worst)) {
            continue;
        }
        for (at, &x) in (first..).zip(chunk) {
            if key(x) >= worst {
                continue;
            }
            if count <= FEW {
                insert(&mut entries[..count], key(x).entry(at));
            } else {
                entries[kept] = key(x).entry(at);
                kept += 1;
                if kept < entries.len() {
                    continue;
                }
                select(entries, count);
                kept = count;
            }
            worst = K::of(entries[count - 1]);
        }
    }
    finish(&mut entries[..kept], count);
    output.iter_mut().zip(entries).for_each(|(position, entry)| *position = K::position(*entry));
}

/// Moves the least `count` to the front, with the greatest of them last. A few are also sorted.
#[inline(never)]
fn select<E: Ord>(entries: &mut [E], count: usize) {
    if count <= FEW {
        entries.sort_unstable();
    } else {
        entries.select_nth_unstable(count - 1);
    }
}

#[inline(never)]
fn finish<E: Ord>(entries: &mut [E], count: usize) {
    if count > FEW {
        select(entries, count);
        entries[..count].sort_unstable();
    }
}

/// Keeps the order, and drops the last.
#[inline(always)]
fn insert<E: Ord + Copy>(sorted: &mut [E], mut entry: E) {
    for kept in sorted {
        (*kept, entry) = (entry.min(*kept), entry.max(*kept));
    }
}
