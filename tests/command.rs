//! The command, as a user runs it, on the CPU.

use std::fs;
use std::io::{Cursor, Write};
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use megenginelite_engine::formats::npy;
use serde_json::{Value, json};
use tempfile::TempDir;

const DIGITS: &[u8] = include_bytes!("../examples/models/digits.mge");
const SCALE: &[u8] = include_bytes!("../megenginelite/tests/models/scale.onnx");
const SAMPLE: &[u8] = include_bytes!("../examples/models/digit.png");

/// A folder holding `model.mge`, `digit.png` and `scale.onnx`, in which commands run with no HIP library.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.write("model.mge", DIGITS);
        folder.write("digit.png", SAMPLE);
        folder.write("scale.onnx", SCALE);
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
        self.floats("out.npz", "probabilities")
    }

    fn archive(&self, file: &str) -> zip::ZipArchive<fs::File> {
        zip::ZipArchive::new(fs::File::open(self.path(file)).unwrap()).unwrap()
    }

    fn floats(&self, file: &str, array: &str) -> Vec<f32> {
        let (_, bytes) = npy::read(self.archive(file).by_name(&format!("{array}.npy")).unwrap()).unwrap();
        bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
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

    let grey = image::load_from_memory(SAMPLE).unwrap().into_luma8();
    folder.write("digit.pgm", [b"P5\n# a comment\n8 8\n255\n", &grey.as_raw()[..]].concat());
    folder.write("digit.json", json!({"image": {"shape": [1, 1, 8, 8], "type": "float32", "raw": ink}}).to_string());

    let expected = folder.classify("image=plain.npy");
    assert!(expected.len() == 10 && expected[2] > 0.9, "{expected:?}");
    for input in [
        "plain.npy",
        "image=数字~a=b.NPY",
        "数字~a=b.NPY",
        "both.npz",
        "digit.png",
        "image=deep.png",
        "image:plain.npy",
        "image:digit.pgm",
        "digit.json",
    ] {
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
    folder.write("locked.npz", "precious");
    let mut permissions = fs::metadata(folder.path("locked.npz")).unwrap().permissions();
    permissions.set_readonly(true);
    fs::set_permissions(folder.path("locked.npz"), permissions).unwrap();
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
        ("run model.mge -i digit.png -o locked.npz", "read-only"),
        ("bench model.mge --profile locked.npz", "read-only"),
        ("run model.mge -i digit.png -o new --profile ./new", "two of the flags"),
        ("run model.mge -i digit.png -o out.npz --save-nodes out.npz", "two of the flags"),
        ("run model.mge -i digit.png --labels three.txt --profile three.txt", "also reads it"),
        ("run three.txt", r#"starts with "a\nb"#),
        ("run scale.onnx -i x=[[1],[2,3]]", "differ in length"),
        ("run scale.onnx -i x:[1,,2]", "a list is written"),
        ("run scale.onnx -i z:1", "no input \"z\""),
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
    assert_eq!(fs::read(folder.path("locked.npz")).unwrap(), b"precious");
    assert_eq!(fs::read(folder.path("model.mge")).unwrap(), DIGITS);
}

#[test]
fn external_weights_are_never_overwritten() {
    let (folder, weights) = (Folder::new(), include_bytes!("../megenginelite/tests/models/scale_external.bin"));
    fs::create_dir(folder.path("in")).unwrap();
    folder.write("in/model.onnx", include_bytes!("../megenginelite/tests/models/scale_external.onnx"));
    folder.write("in/scale_external.bin", weights);
    for flag in ["--output", "--profile", "--save-nodes"] {
        let (_, error) = folder.expect(1, &format!("run in/model.onnx -i 1 {flag} in/../in/scale_external.bin"));
        assert!(error.contains("also reads it"), "{error}");
    }
    assert_eq!(fs::read(folder.path("in/scale_external.bin")).unwrap(), weights);
    folder.expect(0, "run in/model.onnx -i 1 --output digit.png");
}

#[test]
fn part_of_a_jpeg_is_refused_and_bytes_after_a_whole_one_are_not() {
    let folder = Folder::new();
    let noise = image::GrayImage::from_fn(64, 64, |x, y| [(x * x * 31 + y * y * 17 + x * y) as u8].into());
    noise.save(folder.path("noise.jpg")).unwrap();
    let plain = fs::read(folder.path("noise.jpg")).unwrap();
    // A segment that holds a thumbnail's start and end.
    let whole = [&plain[..2], b"\xff\xe5\x00\x06\xff\xd8\xff\xd9", &plain[2..]].concat();
    folder.write("half.jpg", &whole[..whole.len() / 2]);
    assert!(folder.expect(1, "run model.mge -i half.jpg").1.contains("cut off"));
    folder.write("padded.jpg", [&whole[..], b"trailer"].concat());
    assert_eq!(folder.classify("padded.jpg"), folder.classify("noise.jpg"));
}

#[test]
fn values_can_be_written_out_and_defaults_overridden() {
    let folder = Folder::new();
    let entry = |shape: &[usize], raw: &[i32]| json!({"shape": shape, "type": "int32", "raw": raw});
    folder.write("both.json", json!({"x": entry(&[2], &[1, 2]), "scale": entry(&[], &[5])}).to_string());
    for (inputs, expected) in [
        ("x=3", &[7.0][..]),
        ("[1,2.5]", &[3.0, 6.0]),
        ("x:1,2 -i scale=10", &[11.0, 21.0]),
        ("scale:-0.5;x:[2,~4];", &[0.0, -1.0]),
        ("[1,2] -i scale=3", &[4.0, 7.0]),
        ("both.json", &[6.0, 11.0]),
        ("x:{3};scale:0", &[1.0; 3]),
    ] {
        folder.expect(0, &format!("run scale.onnx -o out.npz -i {inputs}"));
        assert_eq!(folder.floats("out.npz", "y"), expected, "{inputs}");
    }
}

#[test]
fn every_node_can_be_saved() {
    let folder = Folder::new();
    folder.expect(0, "run scale.onnx -i x=1,2 -i scale=3 --save-nodes nodes.npz");
    assert_eq!(folder.archive("nodes.npz").len(), 2);
    assert_eq!(["scaled", "y"].map(|name| folder.floats("nodes.npz", name)), [[3.0, 6.0], [4.0, 7.0]]);

    folder.expect(0, "run model.mge -i digit.png --save-nodes nodes.npz");
    assert!(folder.archive("nodes.npz").len() > 5);
    let pairs = folder.floats("nodes.npz", "probabilities").into_iter().zip(folder.classify("digit.png"));
    assert!(pairs.map(|(unfused, fused)| (unfused - fused).abs()).sum::<f32>() < 1e-5);
}

#[test]
fn a_model_that_carries_test_cases_runs_on_them() {
    let folder = Folder::new();
    folder.write("v1.mge", include_bytes!("corpus/formats/v1_testcases/model.mge"));
    folder.write("v2.mge", include_bytes!("corpus/formats/v2_testcases/model.mge"));
    for model in ["v1.mge", "v2.mge"] {
        assert!(folder.expect(0, &format!("run {model}")).1.contains("the 2 test cases"));
    }
    let mut checked = include_bytes!("models/checked.mge").to_vec();
    folder.write("checked.mge", &checked);
    folder.expect(0, "bench checked.mge --runs 1");
    folder.expect(0, "run checked.mge -o out.npz");

    // With another expected output, the model's own check fails, and the nodes are still saved.
    let first = folder.floats("out.npz", "assert_eq(y0:expect,y0)[46]")[0].to_le_bytes();
    let at = checked.windows(4).position(|window| window == first).unwrap();
    checked[at..][..4].copy_from_slice(&9f32.to_le_bytes());
    folder.write("checked.mge", checked);
    assert!(folder.expect(1, "run checked.mge --save-nodes nodes.npz").1.contains("own check failed"));
    assert!(folder.archive("nodes.npz").len() > 2);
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
fn bench_gives_each_run_another_size_and_shows_the_planning() {
    let folder = Folder::new();
    let report = folder.json("bench model.mge --shape image=2..30x1x8x8 --runs 12 --json --operators");
    assert_eq!((&report["new_shapes"], &report["inputs"]["image"]), (&json!(12), &json!([30, 1, 8, 8])));
    assert!(report["new_shape_ms"].as_f64().unwrap() > 0.0);
    let operators = report["operators"].as_array().unwrap();
    let count =
        |kind: &str| operators.iter().filter(|entry| entry["node"] == kind && entry["planning_ms"].is_f64()).count();
    assert_eq!([count("trace"), count("plan")], [2, 13]);
    folder.expect(1, "info model.mge --shape image=2..30x1x8x8");
    folder.expect(2, "bench model.mge --shape image=30..2x1x8x8");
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
    let mut archive = folder.archive("o");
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
