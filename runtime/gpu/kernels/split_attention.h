// Attention for a few queries, split over the keys.
//
// A row is one query of one head. A block's rows share their keys, so those come from memory once. Each row has some of
// the block's waves, in which teams of LANES threads take a key each; with more keys, `gridDim.y` blocks share a row.
// K gives: T, Mask, MASKED, LANES, PAIRED (whether f16 is multiplied in pairs), and QUERIES = 1.

template <class K> struct SplitAttentionArguments {
    AttentionArguments<K> attention;
    f32* partial_sums;
    u32* counters;
    Divisor row_waves;
    u32 rows, rows_per_block, keys_per_split;
};

// Some keys' share of one element of a row. `total` and `sum` are relative to `top`, their greatest score.
struct SoftmaxPart {
    f32 top, total, sum;

    static DEVICE f32 shift_for(f32 top) { return top == lowest<f32>() ? 0 : top; }

    // In memory, a part is a row of PADDED sums, then the top and the total.
    template <int PADDED> DEVICE void write(f32* part, u32 element) const {
        part[element] = sum;
        if (element == 0) part[PADDED] = top, part[PADDED + 1] = total;
    }

    template <int PADDED> static DEVICE SoftmaxPart join(const f32* parts, u32 count, u32 element) {
        constexpr int TOGETHER = 8;
        SoftmaxPart all{lowest<f32>(), 0, 0};
        ROLLED for (u32 first = 0; first < count; first += TOGETHER) {
            SoftmaxPart some[TOGETHER];
            f32 top = all.top;
            UNROLL for (int i = 0; i < TOGETHER; i++) {
                const f32* part = parts + lesser(first + i, count - 1) * (PADDED + 2);
                some[i] = {part[PADDED], part[PADDED + 1], part[element]};
                top = greater(top, some[i].top);
            }
            const f32 decay = quick_exp(all.top - shift_for(top));
            all = {top, all.total * decay, all.sum * decay};
            UNROLL for (int i = 0; i < TOGETHER; i++) {
                const f32 weight = quick_exp(some[i].top - shift_for(top));
                if (first + i < count) all.total += some[i].total * weight, all.sum += some[i].sum * weight;
            }
        }
        return all;
    }
};

// Leaves in `part` what this wave makes of the keys before `end`: a run of them from `first`, and again each `stride`.
template <class K>
DEVICE void attend_in_wave(const AttentionArguments<K>& args, const AttentionBlock<K>& row, i32 first, i32 stride,
                           i32 end, f32* part) {
    typedef Pack<typename K::T, 8> Run;
    constexpr int PADDED = K::LANES * 8, TOGETHER = 64 / sizeof(Run);
    const i32 team = threadIdx.x % WAVE / K::LANES, element = threadIdx.x % K::LANES * 8;
    const i32 key_stride = args.k.strides[2], value_stride = args.v.strides[2], mask_stride = args.mask.strides[3];
    const bool in_depth = element < args.depth, in_width = element < args.width;
    const auto mask = row.mask + row.first_query * args.mask.strides[2];
    const f32 scale = args.scale;
    await_inputs();

    const Run query = in_depth ? load<8>(row.q + row.first_query * args.q.strides[2] + element) : Run{};
    f32 top = lowest<f32>(), total = 0, sums[8] = {};
    ROLLED for (; first < end; first += TOGETHER * stride) {
        Run keys[TOGETHER] = {}, values[TOGETHER] = {};
        f32 scores[TOGETHER] = {}, new_top = top;
        UNROLL for (int i = 0; i < TOGETHER; i++) {
            const i32 key = first + i * stride + team;
            if (key >= end) continue;
            if (in_depth) keys[i] = load<8>(row.k + key * key_stride + element);
            if (in_width) values[i] = load<8>(row.v + key * value_stride + element);
            if (K::MASKED) scores[i] = cast<f32>(mask[key * mask_stride]);
        }
        UNROLL for (int i = 0; i < TOGETHER; i++) {
            f32 score = add_products<K::PAIRED>(0, query, keys[i]);
            UNROLL for (int lanes = 1; lanes < K::LANES; lanes *= 2) score += shuffle_xor(score, lanes);
            scores[i] = first + i * stride + team < end ? score * scale + scores[i] : lowest<f32>();
            new_top = greater(new_top, scores[i]);
        }
        const f32 shift = SoftmaxPart::shift_for(new_top), decay = quick_exp(top - shift);
        top = new_top;
        total *= decay;
        UNROLL for (int j = 0; j < 8; j++) sums[j] *= decay;
        UNROLL for (int i = 0; i < TOGETHER; i++) {
            const f32 weight = quick_exp(scores[i] - shift);
            total += weight;
            UNROLL for (int j = 0; j < 8; j++) sums[j] += weight * value_of(values[i].at[j]);
        }
    }

    f32 wave_top = top;
    UNROLL for (int lanes = K::LANES; lanes < WAVE; lanes *= 2) wave_top = greater(wave_top, shuffle_xor(wave_top, lanes));
    const f32 decay = quick_exp(top - SoftmaxPart::shift_for(wave_top));
    auto of_wave = [&](f32 own) {
        own *= decay;
        UNROLL for (int lanes = K::LANES; lanes < WAVE; lanes *= 2) own += shuffle_xor(own, lanes);
        return own;
    };
    total = of_wave(total);
    UNROLL for (int j = 0; j < 8; j++) {
        const SoftmaxPart joined{wave_top, total, of_wave(sums[j])};
        if (team == 0) joined.write<PADDED>(part, element + j);
    }
}

template <class K> DEVICE void split_attention(const SplitAttentionArguments<K>& all) {
    constexpr int PADDED = K::LANES * 8, PART = PADDED + 2, TEAMS = WAVE / K::LANES;
    __shared__ f32 parts[K::THREADS / WAVE * PART];
    __shared__ u32 is_last;
    const AttentionArguments<K>& args = all.attention;
    const u32 first_row = blockIdx.x * all.rows_per_block, rows = lesser(all.rows_per_block, all.rows - first_row);

    u32 own_row = threadIdx.x / WAVE;
    const i32 first_key = blockIdx.y * all.keys_per_split, wave = all.row_waves.split(own_row);
    const AttentionBlock<K> own(args, first_row + lesser(own_row, rows - 1));
    const i32 end = own_row < rows ? lesser<i32>(first_key + all.keys_per_split, own.visible_keys) : 0;
    attend_in_wave(args, own, first_key + wave * TEAMS, all.row_waves.value * TEAMS, end, parts + threadIdx.x / WAVE * PART);
    __syncthreads();

    auto finish = [&](u32 row, u32 element, const SoftmaxPart& joined) {
        const AttentionBlock<K> block(args, first_row + row);
        const f32 factor = joined.total == 0 ? block.factor_if_unseen() : 1 / joined.total;
        if (element >= (u32)args.width) return;
        block.out[block.first_query * args.out.strides[2] + element] = cast<typename K::T>(joined.sum * factor);
    };
    auto splits_of = [&](u32 row) { return all.partial_sums + (first_row + row) * gridDim.y * PART; };
    ROLLED for (u32 i = threadIdx.x; i < rows * PADDED; i += K::THREADS) {
        const u32 row = i / PADDED, element = i % PADDED, waves = all.row_waves.value;
        const auto joined = SoftmaxPart::join<PADDED>(parts + row * waves * PART, waves, element);
        if (gridDim.y == 1) finish(row, element, joined);
        else joined.template write<PADDED>(splits_of(row) + blockIdx.y * PART, element);
    }
    if (gridDim.y == 1 || !arrives_last(all.counters, &is_last)) return;
    ROLLED for (u32 i = threadIdx.x; i < rows * PADDED; i += K::THREADS) {
        finish(i / PADDED, i % PADDED, SoftmaxPart::join<PADDED>(splits_of(i / PADDED), gridDim.y, i % PADDED));
    }
}
