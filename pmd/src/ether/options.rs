//! The driver options of one card, which DPDK calls device arguments (devargs).

use crate::bus::Nic;
use crate::error::{Error, Feature, Result};
use crate::setters::setters;

/// Who writes flow rules into the card.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Steering {
    /// Firmware writes them, at the cost of a command for each. It takes every kind of rule.
    #[default]
    Firmware,
    /// The driver writes them, which is far quicker. It takes only whole five-tuples, and only on
    /// ConnectX-6 Dx and 7.
    Software,
}

impl Steering {
    /// The error for what software steering cannot do. `why` completes the sentence.
    pub(crate) fn unsupported(nic: &dyn Nic, why: &str) -> Error {
        nic.unsupported(
            Feature::SoftwareSteering,
            format!("software steering {why}; use firmware steering (steering=firmware)"),
        )
    }
}

/// Driver options for one card. Each switch allows a feature, which is then used if the card has it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CardOptions {
    /// `rxq_cqe_comp_en`: let the card compress receive completions, which saves PCIe bandwidth.
    pub compress_completions: bool,
    /// `txq_mpw_en`: send many packets in one WQE.
    pub multi_packet_send: bool,
    /// `txq_inline_max`: copy frames of up to this many bytes into their WQEs, which spends
    /// processor time to spare the card a PCIe read. From 0, the default, to 924.
    pub inline_max: usize,
    /// `rx_vec_en`: receive with the processor's vector instructions.
    pub vector_receive: bool,
    /// `tx_vec_en`: send with the processor's vector instructions.
    pub vector_send: bool,
    /// `relaxed_ordering`: register packet pools with [`RELAXED_ORDERING`](crate::Access::RELAXED_ORDERING).
    /// It is off by default.
    pub relaxed_ordering: bool,
    /// `idle_table_mib`: how many MiB of translation tables are kept while unused, so that
    /// the next registration finds them ready. Up to 65,535. The default, 32, serves 16 GiB of 4 KiB pages.
    pub idle_table_mib: usize,
    /// `steering`: `firmware`, the default, or `software`. A card that lacks it does not open.
    pub steering: Steering,
}

impl Default for CardOptions {
    fn default() -> Self {
        CardOptions {
            compress_completions: true,
            multi_packet_send: true,
            inline_max: 0,
            vector_receive: true,
            vector_send: true,
            relaxed_ordering: false,
            idle_table_mib: 32,
            steering: Steering::Firmware,
        }
    }
}

setters! {
    CardOptions {
        with_compress_completions(compress_completions: bool);
        with_multi_packet_send(multi_packet_send: bool);
        with_inline_max(inline_max: usize);
        with_vector_receive(vector_receive: bool);
        with_vector_send(vector_send: bool);
        with_relaxed_ordering(relaxed_ordering: bool);
        with_idle_table_mib(idle_table_mib: usize);
        with_steering(steering: Steering);
    }
}

impl CardOptions {
    /// The names that [`set`](CardOptions::set) knows. An option that DPDK's mlx5 driver also has
    /// goes by the same name.
    pub const KEYS: &[&str] = &[
        "rxq_cqe_comp_en",
        "txq_mpw_en",
        "txq_inline_max",
        "rx_vec_en",
        "tx_vec_en",
        "relaxed_ordering",
        "idle_table_mib",
        "steering",
    ];

    const MAX_INLINE: usize = 924;
    const MAX_IDLE_MIB: usize = 65_535;

    pub(crate) fn validate(&self) -> Result<()> {
        Error::check_range("txq_inline_max", self.inline_max, 0..=Self::MAX_INLINE)?;
        Error::check_range(
            "idle_table_mib",
            self.idle_table_mib,
            0..=Self::MAX_IDLE_MIB,
        )
    }

    /// Sets an option from its command-line form, `key=value`.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] for an unknown key, or a value that the option does not take.
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let number = |most: usize| {
            let number = value.parse().ok().filter(|&number| number <= most);
            let invalid = || format!("{key} is a number up to {most}, not {value:?}");
            number.ok_or_else(|| Error::invalid(invalid()))
        };
        let switch = match key {
            "rxq_cqe_comp_en" => &mut self.compress_completions,
            "txq_mpw_en" => &mut self.multi_packet_send,
            "rx_vec_en" => &mut self.vector_receive,
            "tx_vec_en" => &mut self.vector_send,
            "relaxed_ordering" => &mut self.relaxed_ordering,
            "txq_inline_max" => {
                return number(Self::MAX_INLINE).map(|bytes| self.inline_max = bytes);
            }
            "idle_table_mib" => {
                return number(Self::MAX_IDLE_MIB).map(|mib| self.idle_table_mib = mib);
            }
            "steering" => {
                self.steering = match value {
                    "firmware" => Steering::Firmware,
                    "software" => Steering::Software,
                    _ => {
                        return Err(Error::invalid(format!(
                            "{key} is firmware or software, not {value:?}"
                        )));
                    }
                };
                return Ok(());
            }
            _ => {
                let known = Self::KEYS.join(", ");
                return Err(Error::invalid(format!(
                    "unknown driver option {key:?}; the options are {known}"
                )));
            }
        };
        *switch = match value {
            "0" => false,
            "1" => true,
            _ => return Err(Error::invalid(format!("{key} is 0 or 1, not {value:?}"))),
        };
        Ok(())
    }
}
