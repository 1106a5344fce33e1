//! Finds f32 weights that 16 bits hold exactly, as those of a model that was trained in 16 bits and exported in 32.

use crate::DType;

/// The half types that hold each of some numbers exactly.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Halves {
    f16: bool,
    bf16: bool,
}

impl Halves {
    pub const BOTH: Self = Self { f16: true, bf16: true };
    pub const NEITHER: Self = Self { f16: false, bf16: false };

    /// For any numbers of `dtype`.
    pub fn of_dtype(dtype: DType) -> Self {
        Self { f16: dtype == DType::F16, bf16: dtype == DType::BF16 }
    }

    /// Stops soon after the first number that needs more bits.
    pub fn of(dtype: DType, bytes: &[u8]) -> Self {
        const AT_ONCE: usize = 1024;
        if dtype != DType::F32 {
            return Self::of_dtype(dtype);
        }
        let mut found = Self::BOTH;
        for part in bytes.as_chunks().0.chunks(AT_ONCE) {
            let numbers = || part.iter().map(|&bytes| f32::from_ne_bytes(bytes));
            let bits = numbers().fold(0, |bits, number| bits | number.to_bits());
            // Adding a half rounds to a multiple of 2^-24, the least step of f16.
            let is_in_range = |size: f32| (size <= 65504.0) & (size + 0.5 - 0.5 == size);
            found.bf16 &= bits & 0xffff == 0;
            found.f16 =
                found.f16 && bits & 0x1fff == 0 && numbers().fold(true, |all, number| all & is_in_range(number.abs()));
            if found == Self::NEITHER {
                break;
            }
        }
        found
    }

    pub fn and(self, other: Self) -> Self {
        Self { f16: self.f16 && other.f16, bf16: self.bf16 && other.bf16 }
    }

    pub fn dtype(self) -> Option<DType> {
        if self.bf16 { Some(DType::BF16) } else { self.f16.then_some(DType::F16) }
    }
}

#[cfg(test)]
mod tests {
    use half::{bf16, f16};

    use super::*;

    #[test]
    fn a_half_type_holds_the_numbers_that_it_does_not_round() {
        let of = |numbers: &[f32]| Halves::of(DType::F32, bytemuck::cast_slice(numbers));
        for number in (0..1 << 20).map(|top| f32::from_bits(top << 12)).filter(|number| number.is_finite()) {
            let (f16, bf16) = (f16::from_f32(number).to_f32() == number, bf16::from_f32(number).to_f32() == number);
            assert_eq!(of(&[number]), Halves { f16, bf16 }, "{number:e}");
        }
        let mut numbers = vec![0.5; 5000];
        assert_eq!(of(&numbers), Halves::BOTH);
        numbers[4999] = 0.1;
        assert_eq!(of(&numbers), Halves::NEITHER);
    }
}
