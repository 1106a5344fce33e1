//! The command, as a user runs it, on the CPU.

use std::fs;
use std::io::{Cursor, Read, Write};
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

const DIGITS: &[u8] = include_bytes!("../examples/models/digits.mge");
const SCALE: &[u8] = include_bytes!("../megenginelite/tests/models/scale.onnx");
const SAMPLE: &[u8] = include_bytes!("../examples/models/digit.png");

/// A folder holding `model.mge` and `digit.png`, in which commands run with no HIP library.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.write("model.mge", DIGITS);
        folder.write("digit.png", SAMPLE);
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    /// Arguments are split at spaces, and `~` stands for a space within one.
    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_megenginelite"));
        command.args(line.split_whitespace().map(|word| word.replace('~', " "))).current_dir(self.0.path());
        command.env("MEGENGINELITE_HIP_LIBRARY", self.path("absent.so")).env("CUDA_VISIBLE_DEVICES", "");
        command.env("MEGENGINELITE_CACHE_DIR", self.path("cache"));
        command.env_remove("LITE_LIB_PATH").env_remove("AMDGPU_TARGETS");
        command
    }

    /// Returns stdout and stderr.
    fn expect(&self, status: i32, line: &str) -> (String, String) {
        let Output { status: actual, stdout, stderr } = self.command(line).output().unwrap();
        let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(actual.code(), Some(status), "{line}: {stderr}");
        (stdout, stderr)
    }

    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.expect(0, line).0).unwrap()
    }

    /// The probabilities that the model gives for an input file.
    fn classify(&self, input: &str) -> Vec<f32> {
        self.expect(0, &format!("run model.mge --input {input} --output out.npz"));
        let mut archive = zip::ZipArchive::new(fs::File::open(self.path("out.npz")).unwrap()).unwrap();
        let mut bytes = Vec::new();
        archive.by_name("probabilities.npy").unwrap().read_to_end(&mut bytes).unwrap();
        let data = &bytes[10 + usize::from(u16::from_le_bytes([bytes[8], bytes[9]]))..];
        data.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
    }
}

fn npy(descr: &str, fortran: &str, shape: &str, data: impl IntoIterator<Item = u8>) -> Vec<u8> {
    let header = format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': ({shape}), }}\n");
    [&b"\x93NUMPY\x01\x00"[..], &(header.len() as u16).to_le_bytes(), header.as_bytes(), &Vec::from_iter(data)].concat()
}

fn sample_ink() -> Vec<f64> {
    image::load_from_memory(SAMPLE).unwrap().into_luma8().iter().map(|&level| f64::from(level) / 255.0).collect()
}

fn sample_npy() -> Vec<u8> {
    npy("<f4", "False", "1, 1, 8, 8", sample_ink().into_iter().flat_map(|ink| (ink as f32).to_le_bytes()))
}

#[test]
fn every_ordinary_file_gives_the_same_answer() {
    let folder = Folder::new();
    folder.write("plain.npy", sample_npy());
    let ink = sample_ink();
    let columns = (0..64).flat_map(|index| ink[index % 8 * 8 + index / 8].to_be_bytes());
    folder.write("数字 a=b.NPY", npy(">f8", "True", "1, 1, 8, 8", columns));
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let deflated = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Deflated);
    for (name, bytes) in [("other.npy", npy("|O", "False", "", [0])), ("image.npy", sample_npy())] {
        archive.start_file(name, deflated).unwrap();
        archive.write_all(&bytes).unwrap();
    }
    folder.write("both.npz", archive.finish().unwrap().into_inner());
    image::load_from_memory(SAMPLE).unwrap().into_rgba16().save(folder.path("deep.png")).unwrap();

    let expected = folder.classify("image=plain.npy");
    assert!(expected.len() == 10 && expected[2] > 0.9, "{expected:?}");
    for input in ["plain.npy", "image=数字~a=b.NPY", "数字~a=b.NPY", "both.npz", "digit.png", "image=deep.png"] {
        assert_eq!(folder.classify(input), expected, "{input}");
    }
    let (_, notes) = folder.expect(0, "run model.mge --input 数字~a=b.NPY");
    assert!(notes.contains("converted from f64 to f32") && notes.contains("using cpu"), "{notes}");
}

#[test]
fn labels_name_the_best_classes() {
    let folder = Folder::new();
    folder.write("labels.txt", "\u{feff}zero\r\none\r\n二\x1b[2J\r\n3\r\n4\r\n5\r\n6\r\n7\r\n8\r\n9\r\n");
    image::load_from_memory(SAMPLE).unwrap().save(folder.path("digit.jpg")).unwrap();
    let line = "run model.mge --input digit.jpg --labels labels.txt";
    assert_eq!(folder.json(&format!("{line} --json"))["classes"][0]["label"], "二\x1b[2J");
    assert!(folder.expect(0, line).0.contains("2  二\\u{1b}[2J\n"));
}

#[test]
fn mistakes_are_named_and_lose_nothing() {
    let folder = Folder::new();
    folder.write("cut.npy", &sample_npy()[..100]);
    folder.write("wide.npy", npy("<f4", "False", "1, 2, 8, 8", [0; 512]));
    folder.write("huge.npy", npy("<f8", "False", "1,", 1e300_f64.to_le_bytes()));
    folder.write("three.txt", "a\nb\nc\n");
    folder.write("out.npz", "precious");
    for (line, cause) in [
        ("run absent.mge", "absent.mge"),
        ("run digit.png", "digit.png"),
        ("run model.mge", "no value was given for \"image\""),
        ("run model.mge -i data=digit.png", "its inputs are \"image\""),
        ("run model.mge -i digit.png -i digit.png", "twice"),
        ("run model.mge -i three.txt", "not a .npy"),
        ("run model.mge -i cut.npy", "cut off"),
        ("run model.mge -i huge.npy", "does not fit in f32"),
        ("run model.mge -i wide.npy -o out.npz", "[1, 2, 8, 8]"),
        ("run model.mge -i wide.npy --shape image=1x1x8x8", "holds 1x2x8x8"),
        ("run model.mge -i digit.png -o model.mge", "also reads it"),
        ("run model.mge -i digit.png -o absent/out.npz", "folder does not exist"),
        ("run model.mge -i digit.png --labels three.txt", "3 labels"),
        ("run model.mge -i digit.png --labels three.txt -o three.txt", "also reads it"),
        ("run model.mge -i digit.png --device hip:0", "absent.so"),
        ("run model.mge -i digit.png --library absent-lite.so", "absent-lite.so"),
        ("bench model.mge --shape image=99999999999x99999999999x8x8", "too large"),
        ("compile model.mge", "--target"),
        ("compile model.mge --target ../gfx906", "../gfx906"),
        ("selftest", "needs one"),
    ] {
        let (_, stderr) = folder.expect(1, line);
        let error = &stderr[stderr.find("error: ").unwrap()..];
        assert!(error.contains(cause) && error.lines().count() <= 3, "{line}: {stderr}");
    }
    assert_eq!(fs::read(folder.path("out.npz")).unwrap(), b"precious");
    assert_eq!(fs::read(folder.path("model.mge")).unwrap(), DIGITS);
}

#[test]
fn wrong_usage_has_its_own_status() {
    let folder = Folder::new();
    for line in ["", "run", "run m --device tpu", "run m --threads 0", "info m --shape 1x2", "bench m --precision f8"] {
        folder.expect(2, line);
    }
}

#[test]
fn bench_reports_times_and_a_trace() {
    let folder = Folder::new();
    let report =
        folder.json("bench model.mge --shape image=3x1x8x8 --runs 7 --resident --json --operators --profile t");
    assert_eq!((&report["runs"], &report["inputs"]["image"]), (&json!(7), &json!([3, 1, 8, 8])));
    let times = ["min_ms", "median_ms", "p99_ms"].map(|key| report[key].as_f64().unwrap());
    assert!(times[0] > 0.0 && times.is_sorted() && report["load_ms"].is_f64() && report["first_ms"].is_f64());
    let text = fs::read_to_string(folder.path("t")).unwrap();
    assert!(text.starts_with(r#"{"traceEvents":["#), "Perfetto may read no further than another key");
    let trace: Value = serde_json::from_str(&text).unwrap();
    let (events, operators) = (trace["traceEvents"].as_array().unwrap(), report["operators"].as_array().unwrap());
    assert!(!events.is_empty() && events.len() == operators.len());
}

#[test]
fn info_shows_the_plan_for_the_shapes_asked() {
    let folder = Folder::new();
    let report = folder.json("info model.mge --shape image=5x1x8x8 --json");
    assert_eq!(report["inputs"][0]["shape"], json!([1, 1, 8, 8]));
    assert_eq!(report["outputs"][0]["planned_shape"], json!([5, 10]));
    let kernels = report["plan"].as_array().unwrap();
    assert!(!kernels.is_empty() && kernels.iter().all(|kernel| kernel["device"] == "cpu"));
    let (graph, _) = folder.expect(0, "info model.mge --shape image=5x1x8x8 --graph");
    assert_eq!(graph.lines().filter(|line| line.starts_with("  k") && line.contains("label")).count(), kernels.len());
    assert!(graph.matches(" -> ").count() > kernels.len());
}

#[test]
fn info_shows_the_metadata() {
    let folder = Folder::new();
    folder.write("scale.onnx", SCALE);
    let metadata = &folder.json("info scale.onnx --json")["metadata"];
    assert_eq!(metadata["properties"], json!({"character": "a\nb\n字", "blank": "\0 "}));
    assert_eq!((&metadata["version"], &metadata["inputs_with_defaults"]), (&json!(7), &json!(["scale"])));
    let (shown, _) = folder.expect(0, "info scale.onnx");
    assert!(shown.contains(r"a\nb\n字") && shown.contains("make_scale.py 1.0"), "{shown}");
}

#[test]
fn names_from_a_model_stay_text() {
    let folder = Folder::new();
    let (name, hostile) = (b"probabilities", "../\x1b[2J\"\\\n\u{9b}x");
    let mut model = DIGITS.to_vec();
    while let Some(start) = model.windows(name.len()).position(|window| window == name) {
        model[start..][..name.len()].copy_from_slice(hostile.as_bytes());
    }
    folder.write("model.mge", model);
    assert_eq!(folder.json("info model.mge --json")["outputs"][0]["name"], hostile);
    for line in ["info model.mge", "info model.mge --json", "info model.mge --graph", "run model.mge -i digit.png -o o"]
    {
        let (stdout, stderr) = folder.expect(0, line);
        assert!(!(stdout + &stderr).contains(['\x1b', '\u{9b}']), "{line}");
    }
    let mut archive = zip::ZipArchive::new(fs::File::open(folder.path("o")).unwrap()).unwrap();
    assert!(archive.by_index(0).unwrap().name_raw().starts_with(b"__/"));
}

#[test]
fn devices_explains_a_missing_gpu() {
    let folder = Folder::new();
    assert_eq!(folder.json("devices --json")[0]["id"], "cpu");
    assert!(folder.expect(0, "devices").0.contains("absent.so"));
}

#[test]
fn kernels_writes_each_language() {
    let folder = Folder::new();
    for (language, extension) in [("hip", "hip"), ("cuda", "cu"), ("cpp", "cpp")] {
        folder.expect(0, &format!("kernels --type {language} new/folder"));
        let source = fs::read_to_string(folder.path(&format!("new/folder/arity2_f16.{extension}"))).unwrap();
        assert!(source.to_lowercase().contains("add_f16"));
    }
}

#[test]
fn the_manual_and_completions_cover_the_flags() {
    let folder = Folder::new();
    for line in ["man", "completions bash", "completions zsh", "completions fish", "bench --help"] {
        assert!(folder.expect(0, line).0.contains("resident"), "{line}");
    }
}

#[test]
fn a_closed_pipe_is_not_an_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let status = Folder::new().command("info model.mge").stdout(writer).stderr(Stdio::null()).status().unwrap();
    assert_eq!(status.code(), Some(0));
}
