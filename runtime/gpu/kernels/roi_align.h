// Pools the points in each bin of each box from dense images, V channels to a thread. K gives: T, V, Index, AVERAGE.

template <class K> struct RoiAlignArguments {
    typename K::T* out;
    const typename K::T* images;
    const typename K::Index* numbers;
    const Value<typename K::T>* grids;
    Fault* fault;
    Divisor pixel_runs, bin_columns, bin_rows;
    i32 image_count, height, width, samples;  // With no samples, a bin has a point for each pixel.
    u32 count;
};

// The points of one bin along one axis. Only those that may be near the image are visited, however large the box.
template <class F> struct BinPoints {
    F first, spacing, count, skipped;
    i32 size, visited;

    DEVICE BinPoints(F start, F bin_size, i32 bin, i32 samples, i32 pixels) : size(pixels) {
        count = samples ? samples : mode_ceil(bin_size);
        spacing = bin_size / count;
        first = start + bin * bin_size + spacing / 2;
        skipped = samples ? 0 : greater<F>(0, mode_floor((-1 - first) / spacing));
        visited = samples ? samples : count - skipped > 0 ? lesser<F>(count - skipped, lesser<F>(2 * (F)size + 6, 1 << 30)) : 0;
    }

    // Whether the point is near enough to the image. Then it lies `fraction` of the way from `low` to `high`.
    DEVICE bool find(i32 point, i32& low, i32& high, F& fraction) const {
        const F at = first + (skipped + point) * spacing;
        if (!(at >= -1 && at <= size)) return false;
        low = lesser((i32)greater<F>(at, 0), size - 1);
        high = lesser(low + 1, size - 1);
        fraction = low == high ? 0 : greater<F>(at, 0) - low;
        return true;
    }
};

template <class K> DEVICE void roi_align(const RoiAlignArguments<K>& args) {
    typedef Value<typename K::T> F;
    await_inputs();
    const u32 run = blockIdx.x * K::THREADS + threadIdx.x;
    if (run >= args.count) return;
    u32 box = run;
    const i32 channel_run = args.pixel_runs.split(box), bin_column = args.bin_columns.split(box);
    const i32 bin_row = args.bin_rows.split(box);
    const i32 image = greater(checked_index(args.numbers[box], args.image_count, args.fault), 0);
    const F* grid = args.grids + 4 * box;
    const BinPoints<F> down(grid[0], grid[2], bin_row, args.samples, args.height);
    const BinPoints<F> across(grid[1], grid[3], bin_column, args.samples, args.width);

    Pack<F, K::V> totals;
    UNROLL for (int j = 0; j < K::V; j++) totals.at[j] = K::AVERAGE ? 0 : lowest<F>();
    i32 rows_read = 0, columns_read = 0, top, bottom, left, right;
    F lower, further;
    for (i32 y = 0; y < down.visited; y++) {
        if (!down.find(y, top, bottom, lower)) continue;
        rows_read++;
        columns_read = 0;
        for (i32 x = 0; x < across.visited; x++) {
            if (!across.find(x, left, right, further)) continue;
            columns_read++;
            UNROLL for (int corner = 0; corner < 4; corner++) {
                const u32 pixel = (image * args.height + (corner & 2 ? bottom : top)) * args.width + (corner & 1 ? right : left);
                const F weight = (corner & 2 ? lower : 1 - lower) * (corner & 1 ? further : 1 - further);
                const auto values = load<K::V>(args.images + (pixel * args.pixel_runs.value + channel_run) * K::V);
                UNROLL for (int j = 0; j < K::V; j++) {
                    const F term = value_of(values.at[j]) * weight;
                    totals.at[j] = K::AVERAGE ? totals.at[j] + term : mode_max(totals.at[j], term);
                }
            }
        }
    }
    UNROLL for (int j = 0; j < K::V; j++) {
        if (columns_read == 0) totals.at[j] = 0;
        else if (K::AVERAGE) totals.at[j] /= down.count * across.count;
        else if (rows_read < down.count || columns_read < across.count) totals.at[j] = mode_max(totals.at[j], (F)0);
    }
    store(args.out + run * K::V, cast_all<typename K::T>(totals));
}
