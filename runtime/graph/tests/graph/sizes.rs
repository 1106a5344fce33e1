//! Arithmetic and guards on open sizes, against plain numbers.

use megenginelite_graph::Size;
use megenginelite_graph::size::trace;

/// Seeded arithmetic and decisions on three numbers.
fn compute(seed: u64, symbols: [Size; 3]) -> Vec<Size> {
    let (mut state, mut values) = (seed, symbols.to_vec());
    let mut below = |bound: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % bound
    };
    for _ in 0..8 {
        let (a, other, number) = (values[below(values.len())], values[below(values.len())], below(9) as i64 - 1);
        let b = if below(3) == 0 { number.into() } else { other };
        values.push(match below(12) {
            0 | 1 => a + b,
            2 => a - b,
            3 | 4 => a * b,
            5 | 6 => a / b,
            7 => a % b,
            8 => a.min(b),
            9 => a.max(b),
            10 => [a + 1, b * 2][usize::from(a == b)],
            _ => [a * 3, b - 1][usize::from([a < b, a <= b, a > b, a >= b][below(4)])],
        });
    }
    values
}

#[test]
fn a_member_has_the_sizes_that_plain_numbers_give() {
    let (mut members, mut others) = (0, 0);
    let points: Vec<_> = (2..8).flat_map(|a| (2..8).flat_map(move |b| (-2..5).map(move |c| [a, b, c]))).collect();
    for seed in 0..600 {
        let at = points[seed as usize * 37 % points.len()];
        let (sizes, family) =
            trace(|| compute(seed, [Size::open_axis(at[0]), Size::open_axis(at[1]), Size::open_number(at[2])]));
        assert!(family.member(&at).is_some(), "seed {seed}");
        for point in &points {
            let Some(member) = family.member(point) else {
                others += 1;
                continue;
            };
            let plain = compute(seed, point.map(Size::from)).into_iter().map(Size::present);
            assert!(
                sizes.iter().map(|&size| member.get(size)).eq(plain),
                "seed {seed}, traced at {at:?}, used at {point:?}"
            );
            members += 1;
        }
    }
    assert!(2 * members > others && others > 0, "{members} members, {others} others");
}

#[test]
fn what_cancels_needs_no_guard() {
    let (width, family) = trace(|| {
        let (batch, past) = (Size::open_axis(2), Size::open_axis(30));
        let width = batch * (past + 1) * 192 / ((past + 1) * batch * 3);
        assert!(width == 64 && past + 1 > 1 && !past.matches(64));
        width.fixed()
    });
    assert_eq!(width, Some(64));
    assert!(family.member(&[7, 64]).is_some() && family.member(&[1, 64]).is_none());
}
