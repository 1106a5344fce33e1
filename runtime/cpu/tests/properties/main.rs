//! Seeded random operators, on every instruction set that this processor has, against the reference.

mod case;
mod compact;
mod elementwise;
mod indexing;
mod products;
mod rows;
mod running;
mod schedules;
