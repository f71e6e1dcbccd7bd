//! The part of the suite that is long, heavy or independent of the kernel. It runs on the machine's own.
#![allow(clippy::unwrap_used, reason = "a panic is how a test and its helpers fail")]

mod advice;
mod alerts;
mod budgets;
mod changes;
mod command;
mod control;
mod crashes;
mod damage;
mod doctor;
mod first_day;
mod git;
mod link;
mod log;
mod manual;
mod name_servers;
mod names;
mod neighbours;
mod on_demand;
mod ownership;
mod payload;
mod places;
mod presets;
mod recipes;
mod records;
mod released;
mod report;
mod secret_files;
mod terminal;
mod tls;
mod tools;
mod users;
mod volume;
