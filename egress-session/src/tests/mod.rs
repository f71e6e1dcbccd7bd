//! Sessions on a wall, a log and a clock that are in memory.

mod addresses;
mod adoption;
mod budgets;
mod leases;
mod revocation;
mod world;
