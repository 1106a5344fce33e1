//! Each check of the emulator is shown to fire, on listings that need no compiler.

use std::sync::Arc;

use super::object::{Argument, CodeObject, Kernel};
use crate::memory::{Memory, Place};
use crate::settings::Target;

/// Runs two blocks of two waves, and gives the first words of the buffer. It starts as zeros, and its address is in
/// `s[4:5]`. The block's number is in `s2`, the thread's in `v0`, four times that in `v1`, and 0 in `v2`.
fn run(target: &str, lines: &str) -> Result<Vec<u32>, String> {
    let start = "s_load_dwordx2 s[4:5], s[0:1], 0x0; s_waitcnt lgkmcnt(0); v_lshlrev_b32 v1, 2, v0; v_mov_b32 v2, 0";
    let target = Target::parse(target).unwrap();
    let lanes = target.wave();
    let kernel = Kernel {
        object: Arc::new(CodeObject::of_lines(target, [start, lines, "s_endpgm"].iter().flat_map(|it| it.split(';')))),
        entry: 0,
        max_threads: 2 * lanes,
        lanes,
        vector_registers: 32,
        shared_bytes: 512,
        private_bytes: 0,
        argument_bytes: 8,
        arguments: vec![Argument { offset: 0, bytes: 8, hidden: None }],
        resources: 1 << 7 | 2 << 1,
        properties: 1 << 3,
    };
    let mut memory = Memory::new(1 << 20);
    let buffer = memory.allocate(1024, Place::Device(0)).unwrap();
    // SAFETY: the allocation has that size, and the kernel does not run while the slice is used.
    let words = || unsafe { std::slice::from_raw_parts_mut(buffer as *mut u32, 256) };
    words().fill(0);
    let arguments = vec![buffer.to_le_bytes().to_vec()];
    let dispatch = super::Dispatch { name: "test", grid: [2, 1, 1], block: [2 * lanes as u32, 1, 1], arguments };
    super::run(&kernel, &dispatch, &memory).map(|()| words()[..2].to_vec())
}

/// `lines` is right, and without any one of the parts in braces it fails with the text that follows the bar.
fn needs_each(target: &str, lines: &str) {
    let parts: Vec<_> = lines.split(['{', '}']).map(|part| part.split_once('|').unwrap_or((part, ""))).collect();
    let without = |left_out| -> String {
        parts.iter().enumerate().filter(|&(index, _)| index != left_out).map(|(_, (code, _))| *code).collect()
    };
    run(target, &without(usize::MAX)).unwrap();
    for (index, (code, complaint)) in parts.iter().enumerate().skip(1).step_by(2) {
        let error = run(target, &without(index)).expect_err(code);
        assert!(error.contains(complaint), "without {code}: {error}");
    }
}

#[test]
fn a_loads_register_is_not_there_until_the_wait_that_covers_it() {
    needs_each(
        "gfx906",
        "global_load_dword v3, v2, s[4:5]; global_load_dword v4, v2, s[4:5]; ds_read_b32 v5, v1;
        {s_waitcnt vmcnt(1);|v3 before} v_mov_b32 v6, v3; {s_waitcnt vmcnt(0);|v4 before} v_mov_b32 v6, v4;
        s_load_dword s6, s[4:5], 0x0; s_load_dword s7, s[4:5], 0x0; ds_read_b32 v7, v1;
        {s_waitcnt lgkmcnt(1);|v5 before} v_mov_b32 v5, 0; {s_waitcnt lgkmcnt(0);|s6 before} s_mov_b32 s8, s6",
    );
}

#[test]
fn waves_exchange_through_shared_memory_with_a_wait_and_barriers() {
    needs_each(
        "gfx1100",
        "ds_store_b32 v1, v0; {s_waitcnt lgkmcnt(0);|not been waited} {s_barrier;|no barrier} ds_load_b32 v3, v2;
        s_waitcnt lgkmcnt(0); {s_barrier;|no barrier} ds_store_b32 v1, v0",
    );
}

/// The first block stores, with every wave; thread 0 of each makes an atomic; the second block loads.
fn exchange(after_store: &str, before_atomic: &str, after_atomic: &str, before_load: &str) -> String {
    format!(
        "v_cmpx_eq_u32 VCC s2, v2; global_store_dword v1, v0, s[4:5]; s_mov_b64 exec, -1; {after_store} s_barrier;
        v_cmpx_eq_u32 VCC 0, v0; s_cmp_eq_u64 exec, 0; {before_atomic}
        s_cbranch_scc1 1; global_atomic_add v3, v2, v2, s[4:5] offset:1020 glc; {after_atomic}
        s_mov_b64 exec, -1; s_barrier; {before_load} global_load_dword v4, v1, s[4:5]"
    )
}

#[test]
fn blocks_exchange_with_a_release_and_an_acquire() {
    let acquire = |invalidate: &str| format!("{{s_waitcnt vmcnt(0);|invalidation}} {{{invalidate};|invalidation}}");
    let wait = "{s_waitcnt vmcnt(0);|had not waited}";
    needs_each("gfx90a", &exchange(wait, "", &acquire("buffer_wbinvl1_vol"), "").replace("VCC", "vcc,"));
    // With the wait of thread 0 alone, the other wave's stores may still be on their way.
    let write_back =
        "{s_cbranch_scc1 1; buffer_wbl2 sc1;|had not waited} {s_cbranch_scc1 1; s_waitcnt vmcnt(0);|had not waited}";
    needs_each("gfx942", &exchange(wait, write_back, &acquire("buffer_inv sc1"), "").replace("VCC", "vcc,"));
    let (wait, each_wave) =
        ("s_waitcnt vmcnt(0); {s_waitcnt_vscnt null, 0x0;|had not waited}", "{buffer_gl0_inv;|invalidation}");
    let lines = exchange(wait, "", &acquire("buffer_gl1_inv"), each_wave);
    needs_each(
        "gfx1030",
        &lines.replace("VCC", "").replace("b64 exec", "b32 exec_lo").replace("u64 exec", "u32 exec_lo"),
    );
}

#[test]
fn only_gfx90a_flushes_the_denormals_of_products() {
    // 2^-15 times 1, sixteen times and twice.
    let lines = "v_mov_b32 v4, 0x2000200; v_mov_b32 v5, v4; v_mov_b32 v6, 0x3c003c00; v_mov_b32 v7, v6;
        v_mfma_f32_16x16x16f16 v[8:11], v[4:5], v[6:7], 0; v_dot2_f32_f16 v9, v4, v6, 0;
        global_store_dwordx2 v2, v[8:9], s[4:5]";
    assert_eq!(run("gfx942", lines), Ok([1.0 / 2048.0, 1.0 / 16384.0].map(f32::to_bits).to_vec()));
    assert_eq!(run("gfx90a", lines), Ok(vec![0, 0]));
}

#[test]
fn a_dot_product_chooses_halves_and_its_constant_fills_the_lower() {
    // The pair is 2 and 3.
    let lines = "v_mov_b32 v4, 0x42004000; v_dot2_f32_f16 v8, v4, 1.0, 0 op_sel_hi:[1,0,1];
        v_dot2_f32_f16 v9, v4, 1.0, 0.5 op_sel:[1,0,0]; global_store_dwordx2 v2, v[8:9], s[4:5]";
    assert_eq!(run("gfx906", lines), Ok([5.0, 3.5].map(f32::to_bits).to_vec()));
}

#[test]
fn bad_accesses_and_unknown_instructions_fail() {
    for (line, complaint) in [
        ("global_load_dword v3, v1, s[4:5] offset:516", "offset 1024 of a 1024-byte"),
        ("global_store_dword v1, v0, s[4:5] offset:2", "not aligned"),
        ("ds_read_b32 v3, v1 offset:4", "outside shared"),
        ("ds_read_b128 v[4:7], v2 offset:8", "not aligned"),
        ("s_mov_b64 exec, 1; v_mfma_f32_16x16x4_f32 v[4:7], v2, v2, 0", "idle"),
        ("v_cubeid_f32 v3, v0, v1, v2", "name is unknown"),
        ("v_dot4_i32_i8 v3, v0, v1, 0 op_sel_hi:[1,0,1]", "op_sel_hi:[1,0,1] is unknown"),
        ("v_dot2c_f32_f16 v3, 1.0, v1", "constant is unknown"),
        ("v_mov_b32 v3, v0 row_shr:1", "row_shr:1 is unknown"),
    ] {
        let error = run("gfx942", line).expect_err(line);
        assert!(error.contains(complaint), "{error}");
    }
}
