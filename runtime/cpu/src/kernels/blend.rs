//! Weighted sums of rows: what resizing, warping and pooling in boxes come down to.

use megenginelite_graph::op::{Filter, RoiAlign, Sample};

use crate::simd::{Vector, Vectorized};

/// A row, by the offset of its first element, and its weight.
#[derive(Clone, Copy)]
pub struct Term {
    offset: usize,
    weight: f32,
}

/// A list in scratch memory.
struct Terms {
    first: *mut Term,
    count: usize,
}

impl Terms {
    fn new(first: *mut Term) -> Self {
        Self { first, count: 0 }
    }

    /// # Safety
    /// The memory has room for one more.
    #[inline(always)]
    unsafe fn push(&mut self, offset: usize, weight: f32) {
        // SAFETY: the caller's promise.
        unsafe { self.first.add(self.count).write(Term { offset, weight }) };
        self.count += 1;
    }

    #[inline(always)]
    fn all(&mut self) -> &mut [Term] {
        // SAFETY: `push` wrote these.
        unsafe { std::slice::from_raw_parts_mut(self.first, self.count) }
    }
}

const ONE_ROW: &[Term] = &[Term { offset: 0, weight: 1.0 }];

/// Folds `initial` and a row of `data` for each pair of an outer and an inner term, times both their weights.
struct Blend<'a> {
    data: *const f32,
    outer: &'a [Term],
    inner: &'a [Term],
    initial: f32,
    length: usize,
    output: *mut f32,
}

impl Blend<'_> {
    #[inline(always)]
    unsafe fn vectors<V: Vector, const SUM: bool, const N: usize>(&self, start: usize, count: usize) {
        // SAFETY: the caller keeps these lanes within the rows.
        unsafe {
            let mut totals = [V::splat(self.initial); N];
            for outer in self.outer {
                for inner in self.inner {
                    let row = self.data.add(outer.offset + inner.offset + start);
                    let weight = V::splat(outer.weight * inner.weight);
                    for (index, total) in totals.iter_mut().enumerate() {
                        let values = V::load_up_to(row.add(index * V::LANES), count);
                        *total = if SUM { values.mul_add(weight, *total) } else { total.max(values * weight) };
                    }
                }
            }
            for (index, total) in totals.iter().enumerate() {
                total.store_up_to(self.output.add(start + index * V::LANES), count);
            }
        }
    }

    /// Takes the sum, or else the greatest.
    #[inline(always)]
    unsafe fn run<V: Vector, const SUM: bool>(&self) {
        let mut start = 0;
        // SAFETY: the caller's promise.
        unsafe {
            while start + 4 * V::LANES <= self.length {
                self.vectors::<V, SUM, 4>(start, V::LANES);
                start += 4 * V::LANES;
            }
            if start + 2 * V::LANES <= self.length {
                self.vectors::<V, SUM, 2>(start, V::LANES);
                start += 2 * V::LANES;
            }
            for_each_vector!(V, self.length - start, |more, count| self.vectors::<V, SUM, 1>(start + more, count));
        }
    }
}

/// Makes a row of `length` elements for each of `starts`, from the `size` rows of `data`, as `Op::Resample` does.
/// `weights` has `taps` for each, and `terms` has room for as many.
pub struct ResampleRows<'a> {
    pub data: *const f32,
    pub size: usize,
    pub length: usize,
    pub starts: &'a [i64],
    pub weights: &'a [f32],
    pub taps: usize,
    pub step: i64,
    pub terms: *mut Term,
    pub output: *mut f32,
}

impl Vectorized for ResampleRows<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let Self { data, size, length, step, .. } = *self;
        for (row, (&start, weights)) in self.starts.iter().zip(self.weights.chunks_exact(self.taps)).enumerate() {
            let (mut terms, mut total, mut position) = (Terms::new(self.terms), 0.0, start);
            // SAFETY: positions are clamped to the data, and there is room for a term for each tap.
            unsafe {
                for &weight in weights {
                    let source = position.clamp(0, size as i64 - 1) as usize;
                    if length == 1 {
                        total += if weight == 0.0 { 0.0 } else { *data.add(source) * weight };
                    } else if weight != 0.0 {
                        terms.push(source * length, weight);
                    }
                    position = position.wrapping_add(step);
                }
                let output = self.output.add(row * length);
                if length == 1 {
                    *output = total;
                } else {
                    Blend { data, outer: ONE_ROW, inner: terms.all(), initial: 0.0, length, output }.run::<V, true>();
                }
            }
        }
    }
}

/// Reads `images [n, sizes.., channels]` at one point for each of `numbers`, which are below `n`. `coordinates` has
/// as many for each axis in turn. `terms` has room for [`Self::most_terms`].
pub struct SamplePoints<'a> {
    pub op: Sample,
    pub images: *const f32,
    pub sizes: &'a [usize],
    pub channels: usize,
    pub numbers: &'a [usize],
    pub coordinates: &'a [f64],
    pub terms: *mut Term,
    pub output: *mut f32,
}

impl SamplePoints<'_> {
    pub fn most_terms(filter: Filter, axes: usize) -> usize {
        2 * filter.taps().pow(axes as u32) + Filter::MOST_TAPS
    }
}

impl Vectorized for SamplePoints<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let Self { op: Sample { filter, border }, sizes, channels, .. } = *self;
        let (fill, corners) = (border.fill().to_f64(), filter.taps().pow(sizes.len() as u32));
        for (point, &number) in self.numbers.iter().enumerate() {
            // SAFETY: each list has room for the corners of the axes so far, which are all on the image.
            unsafe {
                let [mut outer, mut spare, mut inner] =
                    [0, 1, 2].map(|list| Terms::new(self.terms.add(list * corners)));
                outer.push(number, 1.0);
                // The weight of the corners on the image, and what the others add.
                let (mut on_image, mut initial) = (1.0, 0.0);
                for (axis, &size) in sizes.iter().enumerate() {
                    let (mut weights, mut inside) = ([0.0; Filter::MOST_TAPS], 0.0);
                    let first = filter.weigh(self.coordinates[axis * self.numbers.len() + point], &mut weights);
                    let is_last = axis + 1 == sizes.len();
                    let scale = if is_last { channels } else { 1 };
                    inner.count = 0;
                    for (position, &weight) in (first..).zip(&weights[..filter.taps()]) {
                        match border.source(position, size as i64) {
                            Some(pixel) => {
                                inner.push(pixel * scale, weight as f32);
                                inside += weight;
                            }
                            None => initial += fill * weight * on_image,
                        }
                    }
                    on_image *= inside;
                    for corner in outer.all() {
                        corner.offset *= size * scale;
                    }
                    if !is_last {
                        spare.count = 0;
                        for corner in outer.all() {
                            for tap in inner.all() {
                                spare.push(corner.offset + tap.offset, corner.weight * tap.weight);
                            }
                        }
                        std::mem::swap(&mut outer, &mut spare);
                    }
                }
                let (data, output, initial) = (self.images, self.output.add(point * channels), initial as f32);
                Blend { data, outer: outer.all(), inner: inner.all(), initial, length: channels, output }
                    .run::<V, true>();
            }
        }
    }
}

/// Pools one row of a box's bins from `image [sizes.., channels]`. Each of `terms` has room for two for each of
/// [`RoiAlign::most_points`].
pub struct AlignRow {
    pub op: RoiAlign,
    pub image: *const f32,
    pub sizes: [usize; 2],
    pub channels: usize,
    pub grid: [f32; 4],
    pub row: usize,
    pub terms: [*mut Term; 2],
    pub output: *mut f32,
}

impl AlignRow {
    /// The pixels that a bin reads along an axis, and whether it has points that read none.
    #[inline(always)]
    unsafe fn pixels(&self, axis: usize, bin: usize) -> (Terms, bool) {
        let points = self.op.points(self.grid[axis].into(), self.grid[2 + axis].into(), bin, self.sizes[axis]);
        let stride = if axis == 0 { self.sizes[1] * self.channels } else { self.channels };
        let (mut terms, mut read) = (Terms::new(self.terms[axis]), 0.0);
        for pair in points.taps() {
            read += 1.0;
            for (pixel, weight) in pair {
                let (offset, weight) = (pixel * stride, if self.op.average { weight / points.count } else { weight });
                // Neighbouring points share pixels, which a sum reads once.
                match terms.all().iter_mut().rev().take(2).find(|term| self.op.average && term.offset == offset) {
                    Some(term) => term.weight += weight as f32,
                    // SAFETY: the caller's promise.
                    None => unsafe { terms.push(offset, weight as f32) },
                }
            }
        }
        (terms, read == 0.0 || read < points.count)
    }
}

impl Vectorized for AlignRow {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        // SAFETY: the terms are on the image, and the bins are within the output.
        unsafe {
            let (mut rows, misses_rows) = self.pixels(0, self.row);
            for column in 0..self.op.bins[1] {
                let (mut columns, misses_columns) = self.pixels(1, column);
                let initial = if self.op.average || misses_rows || misses_columns { 0.0 } else { f32::NEG_INFINITY };
                let (data, length, output) = (self.image, self.channels, self.output.add(column * self.channels));
                let blend = Blend { data, outer: rows.all(), inner: columns.all(), initial, length, output };
                if self.op.average { blend.run::<V, true>() } else { blend.run::<V, false>() }
            }
        }
    }
}
