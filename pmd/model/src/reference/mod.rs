//! Tests that compare whole models with dumps of real cards. Each family's folder has those of its
//! capabilities.

mod config_space;
mod health;
