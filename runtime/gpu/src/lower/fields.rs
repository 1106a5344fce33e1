//! A kernel's struct of arguments, defined once for Rust and C++.

use megenginelite_graph::op;
use megenginelite_graph::schedule::Operand;

use super::arguments::Arguments;
use super::expression::Expression;
use crate::tensor_map::TensorMap;

/// Defines a Rust struct with `write`, and as its `HEADER` the C++ struct template of the same name and fields. Each
/// field is `name: RustType => "C++ type"`.
macro_rules! kernel_arguments {
    (struct $name:ident<$life:lifetime> { $($(#[doc = $doc:literal])* $field:ident: $rust:ty => $cpp:literal,)* }) => {
        struct $name<$life> {
            $($(#[doc = $doc])* $field: $rust,)*
        }

        impl $name<'_> {
            const HEADER: $crate::compile::Header = $crate::compile::Header {
                name: stringify!($name),
                text: concat!(
                    "template <class K> struct ", stringify!($name), " {\n",
                    $($("    //", $doc, "\n",)* "    ", $cpp, " ", stringify!($field), ";\n",)*
                    "};\n",
                ),
            };

            fn write(self) -> $crate::lower::arguments::Arguments {
                let arguments = Default::default();
                $(let arguments = $crate::lower::fields::Field::append(self.$field, arguments);)*
                arguments
            }
        }
    };
}
pub(super) use kernel_arguments;

/// A value that can lay itself out as a type of `addressing.h`.
pub(super) trait Field {
    fn append(self, arguments: Arguments) -> Arguments;
}

/// An `i32`.
impl Field for usize {
    fn append(self, arguments: Arguments) -> Arguments {
        arguments.ints(&[self])
    }
}

/// The start of a [`Local`](crate::plan::Local), or null.
pub(super) struct Pointer(pub Option<usize>);

impl Field for Pointer {
    fn append(self, arguments: Arguments) -> Arguments {
        match self.0 {
            Some(local) => arguments.slot(local, 0),
            None => arguments.word(0),
        }
    }
}

/// An operand, and its strides.
pub(super) struct View<'a>(pub &'a Operand, pub &'a [usize]);

impl Field for View<'_> {
    fn append(self, arguments: Arguments) -> Arguments {
        arguments.view(self.0, self.1)
    }
}

/// A `TensorMap` of an operand.
impl Field for (&Operand, TensorMap) {
    fn append(self, arguments: Arguments) -> Arguments {
        arguments.tensor_map(self.0, self.1)
    }
}

/// `Bindings`.
impl Field for &Expression<'_> {
    fn append(self, arguments: Arguments) -> Arguments {
        self.bind(arguments)
    }
}

pub(super) struct Rows<'a>(pub &'a [usize]);

impl Field for Rows<'_> {
    fn append(self, arguments: Arguments) -> Arguments {
        arguments.divisors(self.0)
    }
}

pub(super) struct Divisor(pub usize);

impl Field for Divisor {
    fn append(self, arguments: Arguments) -> Arguments {
        arguments.divisors(&[self.0])
    }
}

/// The parameters of [`Arguments::window`].
pub(super) struct Window<'a>(pub [op::Window; 2], pub &'a Operand, pub [usize; 2]);

impl Field for Window<'_> {
    fn append(self, arguments: Arguments) -> Arguments {
        arguments.window(self.0, self.1, self.2)
    }
}

/// A field that some configurations of a kernel do not read. It is then zeros.
pub(super) trait Optional: Field {
    const INTS: usize;
}

impl Optional for Divisor {
    const INTS: usize = 3;
}

impl Optional for Window<'_> {
    /// Two sweeps, the output's size and the image's strides.
    const INTS: usize = 2 * 5 + 2 * Divisor::INTS + 3;
}

impl<T: Optional> Field for Option<T> {
    fn append(self, arguments: Arguments) -> Arguments {
        match self {
            Some(field) => field.append(arguments),
            None => (0..T::INTS).fold(arguments, |arguments, _| arguments.ints(&[0])),
        }
    }
}
