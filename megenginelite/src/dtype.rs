//! Element types, as values and as Rust types.

use std::fmt;

use half::{bf16, f16};
use megenginelite_sys::lite::*;

use crate::tensor::HostVec;
use crate::{Error, Result};

mod sealed {
    pub trait Sealed {
        /// `None` where any type will do.
        const EXPECTED: Option<super::DType>;
    }
}

/// A tensor's type parameter: an [`Element`], or [`Dyn`]. Sealed.
///
/// ```
/// use megenginelite::{Tensor, TensorRef, Typing};
///
/// fn rank(tensor: &TensorRef<impl Typing>) -> usize {
///     tensor.shape().len()
/// }
///
/// let matrix = Tensor::<u8>::zeros([2, 3])?;
/// assert_eq!((rank(&matrix), rank(matrix.as_dyn())), (2, 2));
/// # Ok::<(), megenginelite::Error>(())
/// ```
pub trait Typing: sealed::Sealed + Send + Sync + 'static {}

/// A Rust type that tensors hold: the floats, `half`'s two, the integers up to 64 bits and `bool`. Sealed.
///
/// ```
/// use megenginelite::{DType, Element, f16};
///
/// assert_eq!(f16::DTYPE, DType::F16);
/// ```
pub trait Element: Typing + Copy + Default + PartialEq + fmt::Debug {
    /// This type as a value.
    const DTYPE: DType;
}

/// Stands for an element type that is known only at run time. See [`DynTensor`](crate::DynTensor).
///
/// ```
/// use megenginelite::{DType, Dyn, Network, Tensor};
///
/// let mut network = Network::load("tests/models/linear.mge")?;
/// network.bind().input("x", &Tensor::<f32>::zeros([1, 2])?).run()?;
/// assert_eq!(network.output::<Dyn>("y")?.dtype(), DType::F32);
/// # Ok::<(), megenginelite::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub enum Dyn {}

impl sealed::Sealed for Dyn {
    const EXPECTED: Option<DType> = None;
}

impl Typing for Dyn {}

macro_rules! dtypes {
    ($($variant:ident $rust:ident $code:ident,)*) => {
        /// An element type as a value. It prints as the Rust type's name.
        ///
        /// ```
        /// use megenginelite::DType;
        ///
        /// assert_eq!((DType::BF16.to_string().as_str(), DType::BF16.size()), ("bf16", 2));
        /// ```
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("`", stringify!($rust), "`")] $variant,)*
        }

        impl DType {
            /// The bytes in one element.
            pub const fn size(self) -> usize {
                match self {
                    $(Self::$variant => size_of::<$rust>(),)*
                }
            }

            pub(crate) fn to_lite(self) -> LiteDataType {
                match self {
                    $(Self::$variant => $code,)*
                }
            }

            pub(crate) fn from_lite(code: LiteDataType) -> Result<Self> {
                match code {
                    $(code if code == $code => Ok(Self::$variant),)*
                    _ => Err(Error::unsupported(format!("the library uses an unknown element type, number {code}"))),
                }
            }

            /// Zeros in a vector of the matching Rust type.
            pub(crate) fn zeros(self, len: usize) -> Result<HostVec> {
                match self {
                    $(Self::$variant => HostVec::zeros::<$rust>(len),)*
                }
            }
        }

        impl fmt::Display for DType {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self {
                    $(Self::$variant => stringify!($rust),)*
                })
            }
        }

        $(
            impl sealed::Sealed for $rust {
                const EXPECTED: Option<DType> = Some(DType::$variant);
            }
            impl Typing for $rust {}
            impl Element for $rust {
                const DTYPE: DType = DType::$variant;
            }
        )*
    };
}

dtypes! {
    Bool bool LITE_EXT_BOOL,
    U8 u8 LITE_UINT8,
    I8 i8 LITE_INT8,
    U16 u16 LITE_UINT16,
    I16 i16 LITE_INT16,
    U32 u32 LITE_UINT,
    I32 i32 LITE_INT,
    U64 u64 LITE_EXT_UINT64,
    I64 i64 LITE_INT64,
    F16 f16 LITE_HALF,
    BF16 bf16 LITE_EXT_BFLOAT16,
    F32 f32 LITE_FLOAT,
    F64 f64 LITE_EXT_DOUBLE,
}

impl DType {
    /// Checks that elements of this type may be seen as `T`.
    pub(crate) fn expect<T: Typing>(self) -> Result<()> {
        match T::EXPECTED {
            Some(expected) if expected != self => {
                Err(Error::invalid(format!("the elements are {self}, not {expected}")))
            }
            _ => Ok(()),
        }
    }
}
