//! What the targets share with the property tests, which read more of it.
#![allow(dead_code)]

#[path = "../../pmd/tests/lies/fields.rs"]
pub mod fields;
#[path = "../../pmd/tests/lies/lie.rs"]
pub mod lie;
#[path = "../../pmd/tests/lies/script.rs"]
pub mod script;
#[path = "../../pmd/tests/lies/tour.rs"]
pub mod tour;
