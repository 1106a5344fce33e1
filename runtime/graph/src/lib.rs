//! Operators, passes and memory planning for the megenginelite runtime.
