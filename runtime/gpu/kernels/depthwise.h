// Convolution in which each output channel reads one input channel. The weights are [taps, channels].
// K gives: A, B, Sum, Epilogue, TAPS_ACROSS if that is small enough to unroll (else 0), and PIXELS: how many neighbours in
// a row one thread makes. If several, their windows are dense and STRIDE apart, and share what is read.

template <class K> struct DepthwiseArguments {
    const typename K::A* image;
    const typename K::B* weights;
    Bindings<typename K::Epilogue> epilogue;
    Window window;
    Divisor runs, multiplier;  // Runs of V channels in a pixel; outputs per input channel, which is 1 unless V is.
    Divisor stretches;         // Of PIXELS, in a row.
    i32 weight_stride;
    u32 count;
};

template <class K> DEVICE void depthwise(const DepthwiseArguments<K>& args) {
    typedef typename K::Sum Sum;
    constexpr int V = K::Epilogue::V;
    await_inputs();
    u32 number = blockIdx.x * K::THREADS + threadIdx.x;
    if (number >= args.count) return;
    const Window& window = args.window;
    const i32 channel = args.runs.split(number) * V, column = args.stretches.split(number) * K::PIXELS;
    const u32 pixel = number * window.out_width.value + column;
    const Window::Corner corner = window.corner(pixel);
    const typename K::A* image = args.image + (V == 1 ? args.multiplier.quotient(channel) : channel);
    const i32 taps_across = K::TAPS_ACROSS ? K::TAPS_ACROSS : window.x.taps;
    const i32 last = window.out_width.value - 1 - column;
    auto place = [&](i32 p) { return args.epilogue.rows.locate(pixel + lesser(p, last), channel); };
    typename K::Epilogue::Inputs inputs[K::PIXELS];
    if (K::PIXELS == 1) inputs[0] = args.epilogue.read(place(0));

    Pack<Sum, V> sums[K::PIXELS] = {};
    for (i32 ky = 0; ky < window.y.taps; ky++) {
        const i32 y = corner.y + ky * window.y.dilation;
        if (!window.y.covers(y)) continue;
        const typename K::A* row = settled(image + (i32)window.offset(corner.image, y, corner.x));
        const typename K::B* taps = settled(args.weights + ky * taps_across * args.weight_stride + channel);
        auto read = [&](i32 x) { return cast_all<Sum>(load<V>(row + x * window.pixel_stride, window.x.covers(corner.x + x))); };
        auto weights = [&](i32 kx) { return cast_all<Sum>(load<V>(taps + kx * args.weight_stride)); };
        auto add = [&](int p, const Pack<Sum, V>& a, const Pack<Sum, V>& b) {
            UNROLL for (int j = 0; j < V; j++) sums[p].at[j] = multiply_add<Sum>(a.at[j], b.at[j], sums[p].at[j]);
        };
        if constexpr (K::PIXELS == 1) {
            for (i32 kx = 0; kx < taps_across; kx++) add(0, read(kx * window.x.dilation), weights(kx));
        } else {
            constexpr int SPAN = (K::PIXELS - 1) * K::STRIDE + K::TAPS_ACROSS;
            Pack<Sum, V> line[SPAN];
            UNROLL for (int x = 0; x < SPAN; x++) line[x] = read(x);
            UNROLL for (int kx = 0; kx < K::TAPS_ACROSS; kx++) {
                const Pack<Sum, V> tap = weights(kx);
                UNROLL for (int p = 0; p < K::PIXELS; p++) add(p, line[p * K::STRIDE + kx], tap);
            }
        }
    }
    UNROLL for (int p = 0; K::PIXELS > 1 && p < K::PIXELS; p++) inputs[p] = args.epilogue.read(place(p));
    UNROLL for (int p = 0; p < K::PIXELS; p++) {
        if (p <= last) args.epilogue.finish(place(p), inputs[p], sums[p]);
    }
}
