// Block-quantized weights, as `blocks.rs` lays them out. K gives: BITS, Scale, Zero (void if each is the middle code),
// and CODEBOOK.

// Dense weights use only the first two fields.
struct WeightRows {
    const char* codes;
    u64 row_bytes;
    const char *scales, *zero_points;  // The codebook takes the place of the zero points.
    Divisor block;
    u32 blocks;  // In a row.
};

// What turns the codes of one block into weights.
template <class K> struct BlockScale {
    static constexpr bool HAS_ZERO = !Same<typename K::Zero, void>::value;
    typename K::Scale scale;
    typename Choice<HAS_ZERO, typename K::Zero, u8>::Type zero_point;

    // Of the weight at `position` in a row. Past the row's end it is the last block's.
    static DEVICE BlockScale read(const WeightRows& rows, u32 row, u32 position) {
        const u32 block = row * rows.blocks + lesser(rows.block.quotient(position), rows.blocks - 1);
        BlockScale own{((const typename K::Scale*)rows.scales)[block], 1 << (K::BITS - 1)};
        if constexpr (HAS_ZERO) own.zero_point = ((const typename K::Zero*)rows.zero_points)[block];
        return own;
    }

    // The weight, before scaling, whose code starts at this bit of `word`.
    DEVICE f32 level(const WeightRows& rows, u32 word, int bit) const {
        constexpr u32 MASK = (1 << K::BITS) - 1;
        if constexpr (K::CODEBOOK) return ((const f32*)rows.zero_points)[word >> bit & MASK];
        if (bit >= 16) word >>= 16, bit -= 16;
        // With this exponent the code is a whole number in the mantissa, which is quicker than converting it.
        const u32 power = (150 - bit) << 23;
        const f32 lifted = bits_as<f32>(mask_and_set(word, MASK << bit, power));
        if constexpr (Same<typename K::Zero, f32>::value) return lifted - bits_as<f32>(power) - zero_point;
        else return lifted - (bits_as<f32>(power) + zero_point);
    }

#if API == API_HIP || CUDA_ARCH >= 80
    // The same for the codes at `bit` of both halves of `word`, as two f16. The zero point must be whole.
    DEVICE u32 level_pair(u32 word, int bit) const {
        if (bit >= 8) word >>= 8, bit -= 8;
        const u32 power = (25 - bit) << 10, offset = power | (u32)zero_point << bit;
        return subtract_pairs(mask_and_set(word, (((1 << K::BITS) - 1) << bit) * 0x10001, power * 0x10001), offset * 0x10001);
    }
#endif
};
