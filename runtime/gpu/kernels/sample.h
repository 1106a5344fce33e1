// Reads dense images at points between their pixels, V channels to a thread.
// K gives: T, V, Index, Coordinate, AXES, RANK, TAPS (1 nearest, 2 linear, 4 cubic, 8 Lanczos), BORDER.

enum Border { FILLED, EDGE, REFLECT, SYMMETRIC, WRAP };

template <class K> struct SampleArguments {
    View<K::RANK> numbers, coordinates[K::AXES];
    typename K::T* out;
    const typename K::T* images;
    Fault* fault;
    u64 fill;
    Rows<K::RANK> rows;
    Divisor columns, pixel_runs;
    i32 image_count, sizes[K::AXES];
    u32 count;
};

// The pixel that stands for `position`, or -1 where the constant does.
template <int BORDER> DEVICE i32 source_pixel(i32 position, i32 size) {
    if ((u32)position < (u32)size) return position;
    if (BORDER == FILLED) return -1;
    if (BORDER == EDGE || size == 1) return position < 0 ? 0 : size - 1;
    const u32 period = BORDER == WRAP ? size : BORDER == REFLECT ? 2u * size - 2 : 2u * size;
    const u32 at = position >= 0 ? position % period : period - 1 - (u32)(-1 - position) % period;
    return BORDER == WRAP ? at : lesser(at, period - (BORDER == SYMMETRIC) - at);
}

// The weight of tap number `tap`. Lanczos's still has to be divided by the sum of all.
template <int TAPS, class F> DEVICE F tap_weight(F fraction, int tap) {
    const F distance = mode_abs(tap - (TAPS - 1) / 2 - fraction), A = -0.75, angle = distance * (F)3.141592653589793;
    if constexpr (TAPS <= 2) return tap == 0 ? 1 - fraction : fraction;
    else if constexpr (TAPS == 8) return distance < (F)1e-6 ? 1 : mode_sin(angle) * mode_sin(angle / 4) * 4 / (angle * angle);
    else if (tap == 1 || tap == 2) return ((A + 2) * distance - (A + 3)) * distance * distance + 1;
    else return ((A * distance - 5 * A) * distance + 8 * A) * distance - 4 * A;
}

template <class K> DEVICE void sample(const SampleArguments<K>& args) {
    typedef typename K::T T;
    typedef typename K::Coordinate F;
    await_inputs();
    const u32 run = blockIdx.x * K::THREADS + threadIdx.x;
    if (run >= args.count) return;
    u32 row = run;
    const i32 channel_run = args.pixel_runs.split(row), column = args.columns.split(row);
    const Place<K::RANK> place = args.rows.locate(row, column);
    const i32 image = checked_index(*args.numbers.template find<typename K::Index>(place), args.image_count, args.fault);

    i32 firsts[K::AXES], corners = 1;
    F fractions[K::AXES];
    UNROLL for (int axis = 0; axis < K::AXES; axis++) {
        const F FURTHEST = 1 << 30, given = *args.coordinates[axis].template find<F>(place);
        const F at = given > -FURTHEST ? lesser(given, FURTHEST) : -FURTHEST;
        const F before = K::TAPS == 1 ? mode_round_even(at) : mode_floor(at);
        firsts[axis] = (i32)before - (K::TAPS - 1) / 2;
        fractions[axis] = K::TAPS == 1 ? 0 : at - before;
        corners *= K::TAPS;
    }

    Pack<Value<T>, K::V> totals{};
    F all_weights = 0;
    for (i32 corner = 0; corner < corners; corner++) {
        i32 pixel = image, digits = corner;
        F weight = 1;
        UNROLL for (int axis = 0; axis < K::AXES; axis++, digits /= K::TAPS) {
            const i32 along = source_pixel<K::BORDER>(firsts[axis] + digits % K::TAPS, args.sizes[axis]);
            pixel = pixel < 0 || along < 0 ? -1 : pixel * args.sizes[axis] + along;
            weight *= tap_weight<K::TAPS>(fractions[axis], digits % K::TAPS);
        }
        all_weights += weight;
        const auto values = load<K::V>(args.images + (greater(pixel, 0) * args.pixel_runs.value + channel_run) * K::V);
        UNROLL for (int j = 0; j < K::V; j++) {
            const Value<T> value = pixel < 0 ? scalar<Value<T>>(args.fill) : value_of(values.at[j]);
            if constexpr (K::TAPS == 1) totals.at[j] = value;
            else totals.at[j] += value * (Value<T>)weight;
        }
    }
    if constexpr (K::TAPS == 8) UNROLL for (int j = 0; j < K::V; j++) totals.at[j] /= all_weights;
    store(args.out + run * K::V, cast_all<T>(totals));
}
