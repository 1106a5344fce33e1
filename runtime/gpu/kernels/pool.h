// Pooling, V channels to a thread. K gives: T, V, AVERAGE, COUNTS_PADDING, RANK.

template <class K> struct PoolArguments {
    const typename K::T* image;
    View<K::RANK> out;
    Rows<K::RANK> pixels;
    Window window;
    Divisor runs;
    i32 padded_bottom, padded_right;  // Where the padding after the image ends.
    u32 count;
};

// The taps of a window that fall in [low, high).
struct Taps {
    i32 first, end;
    DEVICE Taps(const Sweep& sweep, i32 origin, i32 low, i32 high) {
        auto reaching = [&](i32 bound) {
            u32 distance = greater(bound - origin, 0);
            return lesser<i32>(sweep.dilation == 1 ? distance : (distance + sweep.dilation - 1) / sweep.dilation,
                sweep.taps);
        };
        first = reaching(low);
        end = reaching(high);
    }
};

template <class K> DEVICE void pool(const PoolArguments<K>& args) {
    typedef Value<typename K::T> Number;
    await_inputs();
    u32 pixel = blockIdx.x * K::THREADS + threadIdx.x;
    if (pixel >= args.count) return;
    const i32 channel = args.runs.split(pixel) * K::V;
    const Window& window = args.window;
    const Window::Corner corner = window.corner(pixel);
    const Taps down(window.y, corner.y, 0, window.y.size), across(window.x, corner.x, 0, window.x.size);

    Pack<Number, K::V> totals;
    UNROLL for (int j = 0; j < K::V; j++) totals.at[j] = K::AVERAGE ? (Number)0 : lowest<Number>();
    for (i32 ky = down.first; ky < down.end; ky++) {
        const i32 y = corner.y + ky * window.y.dilation;
        // Three loads are in flight at a time. Past the row's end they repeat its last tap, and are not added.
        for (i32 kx = across.first; kx < across.end; kx += 3) {
            Pack<typename K::T, K::V> taps[3];
            UNROLL for (int t = 0; t < 3; t++) {
                i32 x = corner.x + lesser(kx + t, across.end - 1) * window.x.dilation;
                taps[t] = load<K::V>(args.image + window.offset(corner.image, y, x) + channel);
            }
            UNROLL for (int t = 0; t < 3; t++) {
                UNROLL for (int j = 0; j < K::V; j++) {
                    if constexpr (!K::AVERAGE) totals.at[j] = mode_max(totals.at[j], value_of(taps[t].at[j]));
                    else if (kx + t < across.end) totals.at[j] += value_of(taps[t].at[j]);
                }
            }
        }
    }
    if constexpr (K::AVERAGE) {
        Taps rows = K::COUNTS_PADDING ? Taps(window.y, corner.y, corner.y, args.padded_bottom) : down;
        Taps columns = K::COUNTS_PADDING ? Taps(window.x, corner.x, corner.x, args.padded_right) : across;
        Number count = greater((Number)(rows.end - rows.first) * (columns.end - columns.first), (Number)1);
        UNROLL for (int j = 0; j < K::V; j++) totals.at[j] /= count;
    }
    args.out.template write<K::V == 1 ? STRIDED : ADJACENT>(args.pixels.locate(pixel, channel),
        cast_all<typename K::T>(totals));
}
