//! `Pack` and `Unpack`: small codes as a stream of bits along one axis, lowest first.

use megenginelite_graph::program::Action;
use megenginelite_graph::{DType, Limits, Result, Scalar, Tensor, TensorType, bail, ensure, shape};

use super::{Operator, host};
use crate::onnx::site::Site;

pub const OPERATORS: &[Operator] = &[host("Pack", 1, pack), host("Unpack", 2, unpack)];

/// A group of codes is stored as one number, whose digits they are.
#[derive(Clone, Copy)]
struct Packing {
    radix: u64,
    group: usize,
    group_bits: usize,
    axis: i64,
    limits: Limits,
}

impl Packing {
    fn read(site: &mut Site) -> Result<Self> {
        let (radix, group) = match (site.count("bits")?, site.count("radix")?, site.count("group_size")?) {
            (Some(bits @ 1..=8), None, None) => (1 << bits, 1),
            (None, Some(radix @ 2..=256), Some(group)) => (radix as u64, group),
            _ => bail!(InvalidModel, "it needs bits from 1 to 8, or else a radix from 2 to 256 and a group_size"),
        };
        let Some(numbers) = (radix as i64).checked_pow(group as u32) else {
            bail!(InvalidModel, "{group} digits of radix {radix} do not fit 63 bits");
        };
        let group_bits = (numbers - 1).ilog2() as usize + 1;
        Ok(Self { radix, group, group_bits, axis: site.int_or("axis", -1)?, limits: site.limits() })
    }

    fn words_for(self, codes: usize, word: DType) -> Result<usize> {
        ensure!(matches!(word, DType::U8 | DType::U32), InvalidModel, "words are u8 or u32, not {word}");
        Ok(codes.div_ceil(self.group).saturating_mul(self.group_bits).div_ceil(8 * word.size()))
    }

    fn length(self, x: &Tensor) -> Result<usize> {
        Ok(x.shape()[shape::axis(self.axis, x.shape().len())?])
    }

    /// Makes each row along the axis into one of `length` elements.
    fn map_rows(self, x: &Tensor, dtype: DType, length: usize, convert: impl Fn(&[u64]) -> Vec<u64>) -> Result<Tensor> {
        let (axis, mut sizes) = (shape::axis(self.axis, x.shape().len())?, x.shape().to_vec());
        let [_, given, inner] = shape::around(&sizes, axis);
        sizes[axis] = length;
        let ty = TensorType::new(dtype, sizes)?;
        self.limits.check_memory(ty.count().saturating_mul(size_of::<u64>()))?;
        let row = |index: usize| {
            let first = index / inner * given * inner + index % inner;
            convert(&(0..given).map(|at| x.get(first + at * inner).to_element()).collect::<Vec<_>>())
        };
        let rows: Vec<_> = (0..ty.count().checked_div(length).unwrap_or(0)).map(row).collect();
        Tensor::from_fn(ty, |at| Scalar::of(rows[at / (length * inner) * inner + at % inner][at / inner % length]))
    }
}

/// The bits of `numbers`, each `from` bits wide, as numbers that are `to` bits wide. The last is filled up with zeros.
fn regroup(numbers: impl Iterator<Item = u64>, from: usize, to: usize) -> Vec<u64> {
    let (mut pending, mut held, mut made) = (0_u128, 0, Vec::new());
    for number in numbers {
        pending |= u128::from(number & ((1 << from) - 1)) << held;
        held += from;
        while held >= to {
            made.push(pending as u64 & ((1 << to) - 1));
            (pending, held) = (pending >> to, held - to);
        }
    }
    made.extend((held > 0).then_some(pending as u64));
    made
}

fn pack(site: &mut Site) -> Result<Action> {
    let (packing, word) = (Packing::read(site)?, site.dtype("output_type")?.unwrap_or(DType::U8));
    Ok(Action::host(move |args| {
        let x = args.get(0)?;
        let in_range = x.dtype() == DType::U8 && x.bytes().iter().all(|&code| u64::from(code) < packing.radix);
        ensure!(in_range, InvalidArgument, "the codes must be u8, and below {}", packing.radix);
        let number = |digits: &[u64]| digits.iter().rfold(0, |number, digit| number * packing.radix + digit);
        packing.map_rows(&x, word, packing.words_for(packing.length(&x)?, word)?, |codes| {
            regroup(codes.chunks(packing.group).map(number), packing.group_bits, 8 * word.size())
        })
    }))
}

fn unpack(site: &mut Site) -> Result<Action> {
    let packing @ Packing { radix, group, group_bits, .. } = Packing::read(site)?;
    Ok(Action::host(move |args| {
        let [x, count] = args.first()?;
        let (count, word) = (count.item()?.to_i128(), x.dtype());
        let Ok(count) = usize::try_from(count) else { bail!(InvalidModel, "the count cannot be {count}") };
        let (needed, given) = (packing.words_for(count, word)?, packing.length(&x)?);
        ensure!(needed == given, InvalidModel, "{count} codes take {needed} words, not {given}");
        let digits = |number: u64| (0..group as u32).map(move |place| number / radix.pow(place) % radix);
        packing.map_rows(&x, DType::U8, count, |words| {
            regroup(words.iter().copied(), 8 * word.size(), group_bits).into_iter().flat_map(digits).collect()
        })
    }))
}
