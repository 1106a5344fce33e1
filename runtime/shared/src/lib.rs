//! The megenginelite runtime as a drop-in liblite_shared.
