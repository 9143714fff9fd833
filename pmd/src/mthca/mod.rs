//! InfiniHost: the cards of Linux's mthca driver. They have no Ethernet, and this driver has no
//! InfiniBand data path, so they can only register memory. The `icm` module explains HCR, MPT and MTT.
//!
//! | Term | Meaning |
//! |---|---|
//! | Tavor mode | the tables are in DDR memory on the card, which BAR 4 exposes unless firmware hides it |
//! | Arbel mode | the tables are in ICM, which is backed by host memory ("MemFree") |
//! | LAM | locally attached memory, which some Arbel cards still have |
//! | profile | the sizes and addresses of the tables, which INIT_HCA gives to firmware |
//!
//! ```text
//! Tavor:  SYS_EN -> QUERY_FW -> QUERY_DDR --------------------------------> INIT_HCA
//! Arbel:  QUERY_FW -> ENABLE_LAM -> MAP_FA, RUN_FW -> MAP_ICM_AUX, MAP_ICM -> INIT_HCA
//! ```

mod card;
pub(crate) mod diagnostics;
mod layout;
mod products;
mod profile;

pub(crate) use card::Card;
pub(crate) use products::{Mode, product};
