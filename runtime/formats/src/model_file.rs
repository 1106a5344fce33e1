//! A model file that large weights are read from when they are packed, so that memory never holds them twice.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use megenginelite_graph::{AlignedBytes, Constant, Error, Limits, Result, Tensor, TensorType, ensure, error};
use xxhash_rust::xxh3::xxh3_64;

/// Smaller files and tensors are simply copied: they would save little memory.
const LARGE_FILE: usize = 16 << 20;
const LARGE_TENSOR: usize = 64 << 10;
/// Each stays open, and a model may have one for every tensor.
const MOST_EXTERNAL_FILES: usize = 32;

pub struct ModelFile {
    file: File,
    opened: Metadata,
    /// Until [`Self::release`].
    contents: Mutex<Option<Arc<AlignedBytes>>>,
    /// The large files of external data, by the name that the model gives them.
    external: Mutex<HashMap<String, Arc<Self>>>,
}

fn unreadable(cause: io::Error) -> Error {
    error!(Io, "cannot read the model: {cause}")
}

impl ModelFile {
    /// Reads a whole file or pipe.
    pub fn read(path: &Path, limits: &Limits) -> Result<(Arc<Self>, Arc<AlignedBytes>)> {
        let mut file = File::open(path).map_err(unreadable)?;
        let opened = file.metadata().map_err(unreadable)?;
        ensure!(!opened.is_dir(), Io, "cannot read the model: it is a folder");
        #[cfg(unix)]
        {
            use std::os::unix::fs::FileTypeExt;
            ensure!(!opened.file_type().is_char_device(), Io, "cannot read the model: it is a device");
        }
        let mut piped = Vec::new();
        if !opened.is_file() {
            (&file).take((limits.memory as u64).saturating_add(1)).read_to_end(&mut piped).map_err(unreadable)?;
        }
        let len = if opened.is_file() { usize::try_from(opened.len()).unwrap_or(usize::MAX) } else { piped.len() };
        limits.check_memory(len).map_err(|error| error.context("the model file"))?;
        let mut contents = AlignedBytes::zeroed(len)?;
        if opened.is_file() {
            file.read_exact(&mut contents).map_err(unreadable)?
        } else {
            contents.copy_from_slice(&piped)
        }
        let contents = Arc::new(contents);
        let kept = (opened.is_file() && len >= LARGE_FILE).then(|| contents.clone());
        Ok((Self::new(file, opened, kept), contents))
    }

    fn new(file: File, opened: Metadata, contents: Option<Arc<AlignedBytes>>) -> Arc<Self> {
        Arc::new(Self { file, opened, contents: Mutex::new(contents), external: Mutex::default() })
    }

    fn contents(&self) -> MutexGuard<'_, Option<Arc<AlignedBytes>>> {
        self.contents.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Frees the copy in memory, unless the file has been written to since it was read.
    pub fn release(&self) {
        let stamp = |metadata: &Metadata| Some((metadata.len(), metadata.modified().ok()?));
        if self.file.metadata().is_ok_and(|now| stamp(&now).is_some() && stamp(&now) == stamp(&self.opened)) {
            *self.contents() = None;
        }
    }

    /// A constant that reads `bytes` when it needs them, if they are a large part of this file.
    pub(crate) fn constant(self: &Arc<Self>, ty: &TensorType, bytes: &[u8]) -> Option<Constant> {
        let contents = self.contents().clone().filter(|_| bytes.len() >= LARGE_TENSOR && bytes.len() == ty.bytes())?;
        let start = bytes.as_ptr().addr().checked_sub(contents.as_ptr().addr())?;
        contents.get(start..)?.get(..bytes.len())?;
        Some(self.deferred(ty, start as u64, bytes))
    }

    /// The same for `bytes` that were read from `start` on in `file`, which the model calls `name`.
    #[cfg_attr(not(feature = "onnx"), allow(dead_code))]
    pub(crate) fn external(
        &self,
        name: &str,
        file: File,
        start: u64,
        ty: &TensorType,
        bytes: &[u8],
    ) -> Option<Constant> {
        let opened = file.metadata().ok().filter(|it| it.len() >= LARGE_FILE as u64 && bytes.len() >= LARGE_TENSOR)?;
        let mut files = self.external.lock().unwrap_or_else(PoisonError::into_inner);
        if files.len() < MOST_EXTERNAL_FILES {
            files.entry(name.into()).or_insert_with(|| Self::new(file, opened, None));
        }
        Some(files.get(name)?.deferred(ty, start, bytes))
    }

    fn deferred(self: &Arc<Self>, ty: &TensorType, start: u64, bytes: &[u8]) -> Constant {
        let (file, hash) = (self.clone(), xxh3_64(bytes));
        Constant::deferred(ty.clone(), Some(bytes), move |ty| {
            Tensor::build(ty.clone(), |data| file.fetch(start, hash, data))
        })
    }

    fn fetch(&self, start: u64, hash: u64, data: &mut [u8]) -> Result<()> {
        let contents = self.contents().clone();
        if let Some(contents) = contents {
            data.copy_from_slice(&contents[start as usize..][..data.len()]);
            return Ok(());
        }
        let read = self.read_at(start, data);
        let is_cut = read.as_ref().is_err_and(|cause| cause.kind() == io::ErrorKind::UnexpectedEof);
        ensure!(
            !is_cut && (read.is_err() || xxh3_64(data) == hash),
            Io,
            "these input shapes need weights from the model's file, which has been overwritten; load it again"
        );
        read.map_err(unreadable)
    }

    #[cfg(unix)]
    fn read_at(&self, start: u64, data: &mut [u8]) -> io::Result<()> {
        std::os::unix::fs::FileExt::read_exact_at(&self.file, data, start)
    }

    #[cfg(not(unix))]
    fn read_at(&self, start: u64, data: &mut [u8]) -> io::Result<()> {
        let _cursor = self.contents();
        io::Seek::seek(&mut &self.file, io::SeekFrom::Start(start))?;
        (&self.file).read_exact(data)
    }
}

impl std::fmt::Debug for ModelFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.file.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use megenginelite_graph::{DType, ErrorKind};

    use super::*;

    #[test]
    fn a_deferred_weight_is_the_loaded_one_or_an_error() {
        let path = std::env::temp_dir().join(format!("megenginelite-model-file-{}", std::process::id()));
        let load = || {
            std::fs::write(&path, vec![7; LARGE_FILE]).unwrap();
            let (file, contents) = ModelFile::read(&path, &Limits::default()).unwrap();
            let ty = TensorType::new(DType::U8, [LARGE_TENSOR]).unwrap();
            (file.constant(&ty, &contents[3..][..LARGE_TENSOR]).unwrap(), file)
        };
        let overwrite = || std::fs::write(&path, vec![8; LARGE_FILE + 1]).unwrap();

        let (weight, file) = load();
        overwrite();
        file.release();
        assert_eq!(weight.tensor().unwrap().bytes(), [7; LARGE_TENSOR]);

        let (weight, file) = load();
        file.release();
        overwrite();
        assert_eq!(weight.tensor().unwrap_err().kind(), ErrorKind::Io);

        let (weight, file) = load();
        file.release();
        std::fs::remove_file(&path).unwrap();
        assert_eq!(weight.tensor().unwrap().bytes(), [7; LARGE_TENSOR]);
    }

    #[test]
    fn an_external_weight_is_read_again_from_its_place() {
        let path = std::env::temp_dir().join(format!("megenginelite-external-file-{}", std::process::id()));
        let contents: Vec<_> = (0..LARGE_FILE).map(|at| (at % 251) as u8).collect();
        std::fs::write(&path, &contents).unwrap();
        let (model, _) = ModelFile::read(&path, &Limits::default()).unwrap();
        let (ty, bytes) = (TensorType::new(DType::U8, [LARGE_TENSOR]).unwrap(), &contents[3..][..LARGE_TENSOR]);
        let external = |name: usize| model.external(&name.to_string(), File::open(&path).unwrap(), 3, &ty, bytes);
        assert_eq!((0..100).filter_map(external).count(), MOST_EXTERNAL_FILES);

        let weight = external(0).unwrap();
        assert_eq!(weight.tensor().unwrap().bytes(), bytes);
        std::fs::write(&path, &contents[1..]).unwrap();
        assert_eq!(weight.tensor().unwrap_err().kind(), ErrorKind::Io);
        std::fs::remove_file(&path).unwrap();
    }
}
