//! Plans and runs models for the megenginelite runtime.
