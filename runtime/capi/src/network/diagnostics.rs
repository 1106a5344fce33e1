//! Writes the inputs, outputs and kernel times of runs to files.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;

use megenginelite_formats::npy;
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
                let header = npy::header(tensor.dtype(), tensor.shape());
                files::write(&folder.join(label + ".npy"), &[&header, tensor.bytes()].concat())?;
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
