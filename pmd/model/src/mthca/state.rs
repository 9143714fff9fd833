//! The state of an InfiniHost function that exists whether or not the HCA is open.

use std::sync::Arc;

use super::caps::Mode;
use super::hca::Hca;
use super::memory::Memory;
use crate::card_report::CardReport;
use crate::icm::registers::CommandRegisters;
use crate::options::Options;
use crate::profile::Profile;

pub struct Mthca {
    pub mode: Mode,
    pub hidden_ddr: bool,
    pub guid: u64,
    /// The card whose capabilities the queries give.
    pub like: Option<Arc<CardReport>>,
    pub registers: CommandRegisters,
    pub memory: Memory,
    pub hca: Option<Hca>,
    /// The names of the objects that still existed at CLOSE_HCA.
    pub leaked_at_close: Vec<String>,
}

impl Mthca {
    pub fn new(options: &Options) -> Mthca {
        let mode = match options.profile {
            Profile::Tavor => Mode::Tavor,
            _ => Mode::Arbel,
        };
        let [a, b, c, d, e, f] = options.mac();
        Mthca {
            mode,
            hidden_ddr: options.hidden_ddr,
            guid: u64::from_be_bytes([a, b, c, d, e, f, 0, 0]),
            like: options.like.clone(),
            registers: CommandRegisters::new(false),
            memory: Memory::new(mode),
            hca: None,
            leaked_at_close: Vec::new(),
        }
    }
}
