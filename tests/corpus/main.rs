//! Runs the stored models through the safe crate: as they are, at other shapes, and damaged.
//!
//! `MEGENGINELITE_TEST_CASES` names other folders of cases to use, separated like `PATH`, and
//! `MEGENGINELITE_TEST_DEVICE` a device other than the CPU.

mod case;
mod damaged;
#[path = "../../src/dtypes.rs"]
mod dtypes;
mod memory_cap;
mod open_sizes;

use self::case::Case;

fn check(case: &Case) -> Result<(), Box<dyn std::error::Error>> {
    let mut network = case.builder().load(&case.model)?;
    for (name, tensor) in case.inputs() {
        network.set_input(name, &tensor)?;
    }
    // The second run meets the cached plan, and memory that is no longer fresh.
    for _ in 0..if case.is_random() { 1 } else { 2 } {
        network.run()?;
        case.compare(&network)?;
    }
    Ok(())
}

fn assert_all(check: fn(&Case) -> Result<(), Box<dyn std::error::Error>>) {
    let cases = Case::all();
    let failure = |case: &Case| check(case).err().map(|error| format!("{}: {error}", case.name));
    let failures: Vec<_> = cases.iter().filter_map(failure).collect();
    assert!(failures.is_empty(), "{} of {} cases fail:\n{}", failures.len(), cases.len(), failures.join("\n"));
}

#[test]
fn every_case_gives_the_stored_outputs() {
    assert_all(check);
}

#[test]
fn argmax_and_argmin_take_the_last_nan_as_megengine_does() {
    let model = include_bytes!("ops/argmax_ties/model.mge");
    let mut network = megenginelite::Network::builder().load_from_memory(model).unwrap();
    let rows = [[f32::NAN, 9.0, f32::NAN, -9.0], [-9.0, 9.0, 9.0, 0.0], [f32::NAN, 9.0, -9.0, 0.0]];
    network.set_input("x", &megenginelite::Tensor::from_vec([3, 4], rows.concat()).unwrap()).unwrap();
    network.run().unwrap();
    assert_eq!([0, 1].map(|output| network.output::<i32>(output).unwrap().to_vec().unwrap()), [[2, 1, 0], [2, 0, 0]]);
}
