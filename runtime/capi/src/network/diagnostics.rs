//! Writes the inputs, outputs and kernel times of runs to files.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use megenginelite_graph::{DType, Result, Tensor};

use super::ports::Port;
use crate::files;
use crate::tensor::Location;

#[derive(Default)]
pub(super) struct Diagnostics {
    pub(super) profile: Option<PathBuf>,
    text: Option<(PathBuf, BufWriter<File>)>,
    folder: Option<PathBuf>,
    runs: u64,
}

impl Diagnostics {
    pub(super) fn enable_text(&mut self, path: PathBuf) -> Result<()> {
        let start = |file| {
            let mut file = BufWriter::new(file);
            writeln!(file, "megenginelite IO dump, version 1").map(|()| file)
        };
        let file = File::create(&path).and_then(start).map_err(files::failure("write", &path))?;
        self.text = Some((path, file));
        Ok(())
    }

    pub(super) fn enable_binary(&mut self, folder: PathBuf) -> Result<()> {
        files::create_folder(&folder)?;
        self.folder = Some(folder);
        Ok(())
    }

    pub(super) fn begin_run(&mut self) {
        self.runs += 1;
    }

    /// Files are numbered, never named by the model.
    pub(super) fn write(&mut self, role: &str, ports: &[Port]) -> Result<()> {
        if self.text.is_none() && self.folder.is_none() {
            return Ok(());
        }
        for (index, port) in ports.iter().enumerate() {
            let mut copy = port.tensor.lock().copy_to(Location::default())?;
            let (data, ty) = (copy.data()?, copy.ty()?);
            // SAFETY: the copy is contiguous, on the host and ours alone.
            let tensor = Tensor::from_bytes(ty.clone(), unsafe { std::slice::from_raw_parts(data, ty.bytes()) })?;
            let label = format!("run{}-{role}{index}", self.runs);
            if let Some((path, file)) = &mut self.text {
                write_text(file, &label, &port.setup.name, &tensor).map_err(files::failure("write", path))?;
            }
            if let Some(folder) = &self.folder {
                write_npy(&folder.join(label + ".npy"), &tensor)?;
            }
        }
        Ok(())
    }
}

fn write_text(file: &mut impl Write, label: &str, name: &str, tensor: &Tensor) -> std::io::Result<()> {
    write!(file, "{label} {name:?} {}:", tensor.ty())?;
    for value in (0..tensor.count()).map(|position| tensor.get(position)) {
        match tensor.dtype() {
            DType::F64 => write!(file, " {}", value.to_f64()),
            dtype if dtype.is_float() => write!(file, " {}", value.to_f64() as f32),
            _ => write!(file, " {}", value.to_i128()),
        }?;
    }
    writeln!(file)?;
    file.flush()
}

fn write_npy(path: &Path, tensor: &Tensor) -> Result<()> {
    let dtype = tensor.dtype();
    let kind = match dtype {
        DType::Bool => 'b',
        // NumPy has no bf16.
        DType::BF16 => 'V',
        _ if dtype.is_float() => 'f',
        _ if dtype.is_signed_integer() => 'i',
        _ => 'u',
    };
    let shape: String = tensor.shape().iter().map(|size| format!("{size},")).collect();
    let fields = format!("{{'descr': '={kind}{}', 'fortran_order': False, 'shape': ({shape})}}", dtype.size());
    const MAGIC: &[u8] = b"\x93NUMPY\x02\x00";
    let before = MAGIC.len() + size_of::<u32>();
    let padding = (before + fields.len() + 1).next_multiple_of(64) - (before + fields.len() + 1);
    let header = format!("{fields}{}\n", " ".repeat(padding));
    files::write(path, &[MAGIC, &(header.len() as u32).to_le_bytes(), header.as_bytes(), tensor.bytes()].concat())
}
