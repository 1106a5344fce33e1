//! MegEngine Lite's C interface over the megenginelite runtime.
