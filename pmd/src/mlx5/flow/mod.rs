//! Getting frames to receive queues.
//!
//! ```text
//! VLAN table -> address table -> main table: rules, then RSS -> TIR
//!      `----- promiscuous --------^             |-> a rule's own RSS table -> TIR
//!                                               `-> the table that drops and counts
//! ```
//!
//! With [`software`] steering the rules lie in a table of their own, before the main one.
//!
//! The oldest cards cannot modify an entry, so every change adds entries first and then removes
//! those that they replace.

mod criteria;
mod fate;
mod gate;
mod matchers;
mod order;
mod rss;
mod rules;
pub(super) mod software;
mod table;
mod targets;

use std::sync::Arc;

use gate::Gate;
use rss::PortRss;
use rules::FirmwareRules;
use software::SoftwareRules;
use table::Table;
use targets::Targets;

use super::backend::HcaCaps;
use super::hca::Hca;
use super::rqt::RqSet;
use crate::error::Result;
use crate::ether::{
    Filters, MacAddress, PortConfig, Rss, Rule, RuleId, RuleStats, RxMode, Steering,
};

/// The tables' levels, in the order in which a frame meets them.
#[derive(Clone, Copy)]
enum Level {
    Vlans,
    Addresses,
    Main,
    Fate,
}

/// What a card's steering has room for.
pub(super) struct FlowLimits {
    pub unicast: usize,
    pub multicast: usize,
    pub rss_table: usize,
    pub counters: usize,
    /// Different RSS actions, each of which is a table.
    spreads: usize,
    /// The entries of the largest table that the driver makes.
    entries: u32,
}

impl FlowLimits {
    pub fn of(caps: &HcaCaps) -> FlowLimits {
        let (general, tables) = (&caps.general, &caps.flow_table);
        let room = |log: u8, taken: usize| (1usize << log.min(16)).saturating_sub(taken);
        let log_rqt = (general.log_max_rqt_size).min(caps.ethernet.rss_ind_tbl_cap);
        let counters = usize::from(general.max_flow_counter_31_16) << 16
            | usize::from(general.max_flow_counter_15_0);
        // While the port's own address changes, it has two entries in the port's table.
        let claimable = match general.has_l2_table() {
            true => room(general.log_max_l2_table, 2).min(Filters::MAX_UNICAST),
            false => Filters::MAX_UNICAST,
        };
        FlowLimits {
            // The lists also hold the port's own address, and the broadcast address.
            unicast: room(general.log_max_current_uc_list, 1).min(claimable),
            multicast: room(general.log_max_current_mc_list, 1).min(Filters::MAX_MULTICAST),
            rss_table: room(log_rqt, 0).min(Rss::MAX_TABLE_LEN),
            counters: if tables.flow_counter { counters } else { 0 },
            spreads: room(tables.log_max_ft_num, Level::Fate as usize + 1).min(256),
            entries: room(tables.log_max_ft_size, 0) as u32,
        }
    }
}

/// A port's flow rules, whoever writes them.
pub(crate) trait Rules: Send {
    fn validate(&mut self, rule: &Rule) -> Result<()>;
    fn create(&mut self, rule: &Rule) -> Result<RuleId>;
    fn destroy(&mut self, id: RuleId) -> Result<()>;
    /// Waits until the changes so far hold for every frame.
    fn sync(&mut self) -> Result<()>;
    fn newest(&self) -> Option<RuleId>;
    /// The oldest first.
    fn list(&self) -> Vec<(RuleId, Rule)>;
    /// Removes the rules from the card, and keeps the driver's record of them.
    fn into_list(self: Box<Self>) -> Box<dyn RuleList>;
    fn query(&self, id: RuleId) -> Result<RuleStats>;
    /// The frames that drop rules took. `None` once a card without counters has had such a rule.
    fn drops(&self) -> Result<Option<u64>>;
}

/// The driver's record of a port's rules. It holds no object of the card's, so it can outlive a stop.
pub(crate) trait RuleList: Send {
    /// The oldest first.
    fn to_vec(&self) -> Vec<(RuleId, Rule)>;
}

/// Zero says that a packet has no mark.
fn flow_tag(mark: Option<u32>) -> u32 {
    mark.map_or(0, |mark| mark + 1)
}

/// The steering of a running port.
pub(crate) struct FlowSteering {
    rx_mode: RxMode,
    gate: Gate,
    rules: Box<dyn Rules>,
    rss: PortRss,
}

impl FlowSteering {
    /// Nothing flows before [`connect`](FlowSteering::connect).
    pub(super) fn create(
        hca: &Arc<Hca>,
        queues: &Arc<RqSet>,
        config: &PortConfig,
        address: MacAddress,
        filters: &Filters,
    ) -> Result<FlowSteering> {
        let targets = Arc::new(Targets::new(hca, queues, config));
        let entries = match hca.options.steering {
            Steering::Firmware => targets.limits.entries,
            Steering::Software => PortRss::ENTRIES,
        };
        let main = Table::create(&hca.backend, Level::Main, entries)?;
        let for_rules = entries.saturating_sub(PortRss::ENTRIES);
        let rss = PortRss::create(&targets, &main, for_rules, &config.rss)?;
        let rx_mode = RxMode::new(config, address, filters);
        let rules: Box<dyn Rules>;
        let mut gate = match hca.options.steering {
            Steering::Firmware => {
                rules = Box::new(FirmwareRules::new(&targets, &main, for_rules));
                Gate::create(&hca.backend, main)?
            }
            Steering::Software => {
                let software = SoftwareRules::create(hca, &targets, &main)?;
                let entrance = software.entrance.clone();
                rules = Box::new(software);
                Gate::create(&hca.backend, entrance)?
            }
        };
        gate.enforce(&rx_mode)?;
        Ok(FlowSteering {
            rx_mode,
            gate,
            rules,
            rss,
        })
    }

    pub fn connect(&self) -> Result<()> {
        self.gate.connect()
    }

    pub fn change_rx_mode(&mut self, edit: impl FnOnce(&mut RxMode)) -> Result<()> {
        (self.rx_mode).change(edit, |rx_mode| self.gate.enforce(rx_mode))
    }

    pub fn rss(&self) -> &Rss {
        self.rss.settings()
    }

    pub fn set_rss(&mut self, rss: &Rss) -> Result<()> {
        self.rss.replace(rss)
    }

    pub fn rules(&mut self) -> &mut dyn Rules {
        &mut *self.rules
    }

    /// Takes the tables down, the root first, and returns the rules that they held.
    pub fn into_rule_list(self) -> Box<dyn RuleList> {
        drop(self.gate);
        self.rules.into_list()
    }

    /// The frames that drop rules have taken since the start. `None` if some went uncounted.
    pub fn rule_drops(&self) -> Result<Option<u64>> {
        self.rules.drops()
    }
}
