// Convolution in which each output channel reads one input channel. The weights are [taps, channels].
// K gives: A, B, Sum, Epilogue, and TAPS_ACROSS if that is small enough to unroll (else 0).

template <class K> struct DepthwiseArguments {
    const typename K::A* image;
    const typename K::B* weights;
    Bindings<typename K::Epilogue> epilogue;
    Window window;
    Divisor runs, multiplier;  // Runs of V channels in a pixel; outputs per input channel, which is 1 unless V is.
    i32 weight_stride;
    u32 count;
};

template <class K> DEVICE void depthwise(const DepthwiseArguments<K>& args) {
    typedef typename K::Sum Sum;
    constexpr int V = K::Epilogue::V;
    await_inputs();
    u32 pixel = blockIdx.x * K::THREADS + threadIdx.x;
    if (pixel >= args.count) return;
    const i32 channel = args.runs.split(pixel) * V;
    const Window& window = args.window;
    const Window::Corner corner = window.corner(pixel);
    const auto place = args.epilogue.rows.locate(pixel, channel);
    const auto inputs = args.epilogue.read(place);
    const typename K::A* image = args.image + (V == 1 ? args.multiplier.quotient(channel) : channel);
    const i32 taps_across = K::TAPS_ACROSS ? K::TAPS_ACROSS : window.x.taps;

    Pack<Sum, V> sums{};
    for (i32 ky = 0; ky < window.y.taps; ky++) {
        i32 y = corner.y + ky * window.y.dilation;
        if (!window.y.covers(y)) continue;
        for (i32 kx = 0; kx < taps_across; kx++) {
            i32 x = corner.x + kx * window.x.dilation;
            Pack<typename K::A, V> a{};
            if (window.x.covers(x)) a = load<V>(image + (i32)window.offset(corner.image, y, x));
            auto b = load<V>(args.weights + (ky * taps_across + kx) * args.weight_stride + channel);
            UNROLL for (int j = 0; j < V; j++) sums.at[j] = multiply_add<Sum>(a.at[j], b.at[j], sums.at[j]);
        }
    }
    args.epilogue.finish(place, inputs, sums);
}
