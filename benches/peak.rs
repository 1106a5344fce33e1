//! Prints the GFLOP/s of one core doing nothing but `f32` multiply-adds, in its widest vectors.

use std::hint::black_box;
use std::time::Instant;

const TURNS: usize = 200_000;

/// Times `$sums` independent chains of `$lanes` lanes, which is enough to hide the latency of a multiply-add.
macro_rules! rate {
    ($lanes:literal, $sums:literal, $one:expr, $mul_add:expr) => {{
        let (one, start) = (black_box($one), Instant::now());
        let mut sums = black_box([one; $sums]);
        for _ in 0..TURNS {
            for sum in &mut sums {
                *sum = $mul_add(one, one, *sum);
            }
        }
        black_box(sums);
        (2 * $lanes * $sums * TURNS) as f64 / start.elapsed().as_secs_f64() / 1e9
    }};
}

fn portable() -> f64 {
    let mul_add = |a: [f32; 4], b: [f32; 4], c: [f32; 4]| std::array::from_fn(|lane| a[lane].mul_add(b[lane], c[lane]));
    rate!(4, 24, [1.0; 4], mul_add)
}

#[cfg(target_arch = "x86_64")]
fn widest() -> f64 {
    use std::arch::x86_64::*;

    #[target_feature(enable = "avx512f")]
    fn avx512() -> f64 {
        rate!(16, 12, _mm512_set1_ps(1.0), _mm512_fmadd_ps)
    }
    #[target_feature(enable = "avx2,fma")]
    fn avx2() -> f64 {
        rate!(8, 12, _mm256_set1_ps(1.0), _mm256_fmadd_ps)
    }
    if is_x86_feature_detected!("avx512f") {
        // SAFETY: just detected.
        unsafe { avx512() }
    } else if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        // SAFETY: just detected.
        unsafe { avx2() }
    } else {
        portable()
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn widest() -> f64 {
    portable()
}

fn main() {
    println!("{:.1}", (0..200).map(|_| widest()).fold(0.0, f64::max));
}
