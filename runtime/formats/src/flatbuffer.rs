//! Checked reads of FlatBuffers. Nothing is assumed about alignment, and every offset is tested as it is followed.

use std::marker::PhantomData;

use megenginelite_graph::{Error, Result, error};

fn damaged() -> Error {
    error!(InvalidModel, "the file is damaged: an offset in it points outside it")
}

fn bytes_at(buffer: &[u8], at: usize, len: usize) -> Result<&[u8]> {
    buffer.get(at..).and_then(|rest| rest.get(..len)).ok_or_else(damaged)
}

/// The position that the offset stored at `at` points to.
fn follow(buffer: &[u8], at: usize) -> Result<usize> {
    at.checked_add(u32::read(buffer, at)? as usize).ok_or_else(damaged)
}

/// What a table's field or a vector's element can hold.
pub(crate) trait Field<'a>: Sized {
    /// Bytes taken inside a vector.
    const SIZE: usize;

    fn read(buffer: &'a [u8], at: usize) -> Result<Self>;
}

/// A struct, left for the caller to take apart.
impl<const N: usize> Field<'_> for [u8; N] {
    const SIZE: usize = N;

    fn read(buffer: &[u8], at: usize) -> Result<Self> {
        buffer.get(at..).and_then(<[u8]>::first_chunk).copied().ok_or_else(damaged)
    }
}

macro_rules! scalar_fields {
    ($($scalar:ty),*) => {$(
        impl Field<'_> for $scalar {
            const SIZE: usize = size_of::<Self>();

            fn read(buffer: &[u8], at: usize) -> Result<Self> {
                Field::read(buffer, at).map(Self::from_le_bytes)
            }
        }
    )*};
}
scalar_fields!(u8, u16, u32, u64, i32, f32, f64);

impl Field<'_> for bool {
    const SIZE: usize = 1;

    fn read(buffer: &[u8], at: usize) -> Result<Self> {
        Ok(u8::read(buffer, at)? != 0)
    }
}

/// A string or a vector of bytes.
impl<'a> Field<'a> for &'a [u8] {
    const SIZE: usize = 4;

    fn read(buffer: &'a [u8], at: usize) -> Result<Self> {
        let vector = Vector::<u8>::read(buffer, at)?;
        bytes_at(buffer, vector.start, vector.len)
    }
}

/// A table. The default one has no fields, so every read of it gives the schema's default.
#[derive(Clone, Copy, Default)]
pub(crate) struct Table<'a> {
    buffer: &'a [u8],
    start: usize,
    field_offsets: &'a [u8],
}

impl<'a> Field<'a> for Table<'a> {
    const SIZE: usize = 4;

    fn read(buffer: &'a [u8], at: usize) -> Result<Self> {
        let start = follow(buffer, at)?;
        let vtable = usize::try_from(start as i64 - i64::from(i32::read(buffer, start)?)).map_err(|_| damaged())?;
        let vtable = bytes_at(buffer, vtable, u16::read(buffer, vtable)?.into())?;
        Ok(Self { buffer, start, field_offsets: vtable.get(4..).ok_or_else(damaged)? })
    }
}

impl<'a> Table<'a> {
    pub fn root(buffer: &'a [u8]) -> Result<Self> {
        Self::read(buffer, 0)
    }

    /// The field at position `id` of the schema, where a union counts as two: its tag, then its value.
    pub fn get<T: Field<'a>>(&self, id: usize) -> Result<Option<T>> {
        match self.field_offsets.as_chunks().0.get(id).map(|offset| u16::from_le_bytes(*offset)) {
            None | Some(0) => Ok(None),
            Some(offset) => T::read(self.buffer, self.start + usize::from(offset)).map(Some),
        }
    }

    /// As [`Self::get`], with zero or nothing in place of an absent field.
    pub fn field<T: Field<'a> + Default>(&self, id: usize) -> Result<T> {
        Ok(self.get(id)?.unwrap_or_default())
    }

    pub fn text(&self, id: usize) -> Result<String> {
        Ok(String::from_utf8_lossy(self.field(id)?).into_owned())
    }
}

/// A vector whose elements are known to lie inside the buffer.
pub(crate) struct Vector<'a, T> {
    buffer: &'a [u8],
    start: usize,
    len: usize,
    element: PhantomData<T>,
}

impl<T> Default for Vector<'_, T> {
    fn default() -> Self {
        Self { buffer: &[], start: 0, len: 0, element: PhantomData }
    }
}

impl<'a, T: Field<'a>> Field<'a> for Vector<'a, T> {
    const SIZE: usize = 4;

    fn read(buffer: &'a [u8], at: usize) -> Result<Self> {
        let header = follow(buffer, at)?;
        let len = u32::read(buffer, header)? as usize;
        bytes_at(buffer, header + 4, len.checked_mul(T::SIZE).ok_or_else(damaged)?)?;
        Ok(Self { buffer, start: header + 4, len, element: PhantomData })
    }
}

impl<'a, T: Field<'a>> Vector<'a, T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn get(&self, index: usize) -> Result<Option<T>> {
        (index < self.len).then(|| T::read(self.buffer, self.start + index * T::SIZE)).transpose()
    }

    pub fn iter(&self) -> impl Iterator<Item = Result<T>> {
        (0..self.len).map(|index| T::read(self.buffer, self.start + index * T::SIZE))
    }
}
