//! Stored tensors, in each of ONNX's forms. The bytes go straight from the file to their final place.

use megenginelite_graph::{AlignedBytes, Constant, DType, Result, Tensor, TensorType, ensure, error, shape};

use super::element::{ElementType, Narrow};
use super::wire::repeated;
use super::{external, proto};
use crate::ReadOptions;

pub struct Stored {
    pub constant: Constant,
    /// The type in the file, if the tensor was widened from it.
    pub narrow: Option<Narrow>,
}

pub fn load(proto: &proto::Tensor, options: &ReadOptions) -> Result<Stored> {
    /// A smaller tensor may be a parameter whose values lowerings look at.
    const WIDENED_LATE: usize = 64 << 10;
    let narrow = match ElementType::from_number(proto.element)? {
        ElementType::Narrow(narrow) => narrow,
        ElementType::Plain(dtype) => {
            let ty = checked_type(dtype, &proto.dims, options)?;
            return Ok(Stored { constant: plain(proto, ty, options)?, narrow: None });
        }
    };
    let ty = checked_type(narrow.widened(), &proto.dims, options)?;
    let (bits, size) = (narrow.bits as usize, ty.dtype().size());
    let packed = plain(proto, TensorType::new(DType::U8, [ty.count().div_ceil(8 / bits)])?, options)?;
    let of_each_byte = TensorType::new(ty.dtype(), [256, 8 / bits])?;
    let is_large = ty.count() >= WIDENED_LATE;
    let widened = Constant::converted(narrow.name, [packed], ty, move |[packed], widened| {
        let code = |at: usize| (at / (8 / bits)) >> (at % (8 / bits) * bits) & ((1 << bits) - 1);
        let (values, run) =
            (Tensor::from_fn(of_each_byte.clone(), |at| narrow.decode(code(at) as u32))?, 8 / bits * size);
        for (to, &byte) in widened.chunks_mut(run).zip(packed.bytes()) {
            to.iter_mut().zip(&values.bytes()[usize::from(byte) * run..]).for_each(|(to, from)| *to = *from);
        }
        Ok(())
    });
    Ok(Stored { constant: if is_large { widened } else { Constant::new(widened.tensor()?) }, narrow: Some(narrow) })
}

/// The bytes of `proto` as a tensor of type `ty`.
fn plain(proto: &proto::Tensor, ty: TensorType, options: &ReadOptions) -> Result<Constant> {
    let model = options.file.as_ref().filter(|_| ty.dtype() != DType::Bool);
    let mut bytes = if let Some(place) = &proto.external {
        let (bytes, file) = external::read(options.folder.as_deref(), place, ty.bytes())?;
        if let Some(constant) = model.and_then(|model| model.external(place.location, file, place.offset, &ty, &bytes))
        {
            return Ok(constant);
        }
        bytes
    } else if let Some(constant) = model.and_then(|model| model.constant(&ty, proto.raw?)) {
        return Ok(constant);
    } else {
        read_bytes(proto, ty.dtype(), ty.bytes())?
    };
    if ty.dtype() == DType::Bool {
        bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    }
    Ok(Constant::new(Tensor::new(ty, bytes)?))
}

pub fn load_sparse(proto: &proto::SparseTensor, options: &ReadOptions) -> Result<Stored> {
    let Stored { constant, narrow } = load(&proto.values, options)?;
    let (values, indices) = (constant.tensor()?, load(&proto.indices, options)?.constant.tensor()?);
    let ty = checked_type(values.dtype(), &proto.dims, options)?;
    // An index is either a row-major position or one coordinate for each axis.
    let sizes = if indices.shape().len() == 1 { vec![ty.count()] } else { ty.shape().to_vec() };
    let fits = !sizes.is_empty() && values.count().checked_mul(sizes.len()) == Some(indices.count());
    ensure!(fits, InvalidModel, "sparse indices {} do not fit values {}", indices.ty(), values.ty());
    let (strides, width) = (shape::strides(&sizes), ty.dtype().size());
    let tensor = Tensor::build(ty, |dense: &mut [u8]| {
        for (index, value) in indices.as_slice::<i64>()?.chunks(sizes.len()).zip(values.bytes().chunks(width)) {
            let inside = index.iter().zip(&sizes).all(|(&at, &size)| (0..size as i64).contains(&at));
            ensure!(inside, InvalidModel, "the sparse index {index:?} is outside {sizes:?}");
            let position: usize = index.iter().zip(&strides).map(|(&at, stride)| at as usize * stride).sum();
            dense[position * width..][..width].copy_from_slice(value);
        }
        Ok(())
    })?;
    Ok(Stored { constant: Constant::new(tensor), narrow })
}

fn checked_type(dtype: DType, dims: &[i64], options: &ReadOptions) -> Result<TensorType> {
    options.limits.check_rank(dims.len())?;
    let sizes = dims.iter().map(|&dim| usize::try_from(dim)).collect::<Result<Vec<_>, _>>();
    let ty = TensorType::new(dtype, sizes.map_err(|_| error!(InvalidModel, "a tensor has the shape {dims:?}"))?)?;
    options.limits.check_memory(ty.bytes())?;
    Ok(ty)
}

/// Allocates only once the file has shown that it can fill `length` bytes.
fn read_bytes(proto: &proto::Tensor, dtype: DType, length: usize) -> Result<AlignedBytes> {
    let mut found = 0;
    for_each_piece(proto, dtype, &mut |piece| found += piece.len())?;
    ensure!(found == length, InvalidModel, "{dtype}{:?} takes {length} bytes, but the file holds {found}", proto.dims);
    let (mut bytes, mut filled) = (AlignedBytes::zeroed(length)?, 0);
    for_each_piece(proto, dtype, &mut |piece| {
        bytes[filled..][..piece.len()].copy_from_slice(piece);
        filled += piece.len();
    })?;
    Ok(bytes)
}

/// Visits the little-endian bytes of the elements inside the message, in order.
fn for_each_piece(proto: &proto::Tensor, dtype: DType, visit: &mut dyn FnMut(&[u8])) -> Result<()> {
    if let Some(raw) = proto.raw.filter(|raw| !raw.is_empty()) {
        visit(raw);
        return Ok(());
    }
    let number = match dtype {
        DType::F32 => 4,
        DType::I64 => 7,
        DType::F64 => 10,
        DType::U32 | DType::U64 => 11,
        _ => 5,
    };
    for field in repeated(proto.message, number) {
        match dtype {
            DType::F32 => visit(field?.fixed::<4>()?.as_flattened()),
            DType::F64 => visit(field?.fixed::<8>()?.as_flattened()),
            _ => field?.for_each_int(|value| visit(&value.to_le_bytes()[..dtype.size()]))?,
        }
    }
    Ok(())
}
